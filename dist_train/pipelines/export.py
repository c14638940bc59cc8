"""`facetrain export`."""

from pathlib import Path
from typing import Any

from dist_train.config.commands import ExportSettings
from dist_train.config.fields import settings_of
from dist_train.config.keywords import StrPath, as_path, takes_settings
from dist_train.models.store import StoredModel
from dist_train.pipelines.result import NotebookView, Result
from dist_train.prediction.export import export_onnx
from dist_train.runtime.hardware import usual_torch_modes
from dist_train.runtime.process import library_call
from shards.common import owned
from shards.common.options import validated
from shards.errors import InputError


class ExportedModel(Result):
    """An ONNX file, as `export` returns it.

    Attributes:
        path: The file.
        largest_difference: Between ONNX Runtime's probabilities and PyTorch's, on a few drawn faces.
    """

    path: Path

    def __init__(self, path: Path, largest_difference: float) -> None:
        super().__init__(path)
        self.largest_difference = largest_difference

    def __str__(self) -> str:
        agreement = f"ONNX Runtime's probabilities are within {self.largest_difference:.1g} of PyTorch's"
        return f"{self._path_as_given}: {agreement}."

    def _notebook_view(self) -> NotebookView:
        return NotebookView(heading=str(self))


@takes_settings(settings_of(ExportSettings))
@library_call()
def export(run: StrPath, **settings: Any) -> ExportedModel:
    """Write the model of `run` as ONNX, with its normalisation and class names."""
    out = Path(validated(ExportSettings, settings).out or as_path(run) / "model.onnx")
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out must name an .onnx file, not {out}.")
    owned.require_free(out)
    with usual_torch_modes():
        return ExportedModel(out, export_onnx(StoredModel.open(as_path(run)), out))
