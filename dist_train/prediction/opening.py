"""Opening a model for prediction in the way that is fastest here. On a CPU, that imports no torch."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from dist_train.models.metadata import ModelMetadata
from dist_train.models.store import FOR_CPUS, StoredModel
from dist_train.prediction.onnx_runner import METADATA_KEY, OnnxRunner, open_exported
from dist_train.provenance.framing import training_framing
from dist_train.runtime.gpus import may_have_gpu
from dist_train.runtime.process import importing_torch
from dist_train.tasks.target import Outputs
from shards.common import owned
from shards.common.downloads import cache_folder
from shards.common.owned import OnConflict
from shards.common.progress import log
from shards.errors import FacetrainError, InputError
from shards.faces.photo import Pixels
from shards.format import Framing

if TYPE_CHECKING:
    import torch

INT8_FILE = "model.int8.onnx"  # In a run.
MOST_CACHED = 8  # models


class Runner(Protocol):
    """Gives the table that the targets read, for N×H×W×3 images."""

    takes_one_core: bool  # If so, it should be called from a thread for each core.

    def __call__(self, images: Pixels) -> Outputs: ...


class OpenModel(NamedTuple):
    """A model that is ready to run."""

    path: Path
    metadata: ModelMetadata
    framing: Framing  # That of its training crops.
    runner: Runner
    digest: str  # It differs between any two models whose outputs do.


def open_model(path: Path, device: "str | torch.device | None" = None, *, int8: bool = False) -> OpenModel:
    """`path` is a run, a model folder or an exported file. With `int8`, the run's quantised file is opened."""
    is_file = path.suffix.lower() == ".onnx" and not path.is_dir()
    if is_file or int8:
        if device and str(device) != "cpu":
            raise InputError(f"An exported model runs on the CPU. For {device}, give the run itself.")
        return _open_file(path) if is_file else _open_int8(path)
    stored = StoredModel.open(path)
    metadata = stored.metadata
    return OpenModel(
        stored.folder, metadata, training_framing(stored), _runner(stored, device), metadata.digest_of_outputs()
    )


def _open_file(path: Path) -> OpenModel:
    runner, metadata = open_exported(path)
    return OpenModel(path, metadata, metadata.framing, runner, owned.checksum(path))


def _open_int8(run: Path) -> OpenModel:
    stored = StoredModel.open(run)
    in_run = stored.folder.resolve().parent / INT8_FILE
    model = _open_file(in_run if in_run.exists() and not (run / INT8_FILE).exists() else run / INT8_FILE)
    if model.metadata.digest_of_outputs() != stored.metadata.digest_of_outputs():
        raise InputError(f"{model.path} is of an earlier model of this run. Run `facetrain export {run} --int8` again.")
    return model._replace(framing=training_framing(stored))


def _runner(stored: StoredModel, device: "str | torch.device | None") -> Runner:
    may_be_gpu = str(device) != "cpu" if device else may_have_gpu()
    if not may_be_gpu and (runner := _converted_earlier(stored)):
        return runner
    with importing_torch():
        from dist_train.prediction.export import converted
        from dist_train.prediction.torch_runner import TorchRunner
        from dist_train.runtime.hardware import device_named

    chosen = device_named(device if device or may_be_gpu else "cpu")
    if chosen.type != "cpu":
        return TorchRunner(stored, chosen)
    if may_be_gpu and (runner := _converted_earlier(stored)):
        return runner
    log.info("Converting the model for this CPU, which takes a few seconds once.")
    try:
        content, runner, _ = converted(stored)
    except FacetrainError as reason:
        log.info(f"{reason} PyTorch runs it instead.")
        return TorchRunner(stored, chosen)
    with suppress(OSError):  # With a read-only home folder, it is converted each time.
        _keep_in_cache(stored, content)
    return runner


def _cached_file(stored: StoredModel) -> Path:
    return cache_folder() / "models" / f"{stored.metadata.digest_of_outputs()[:32]}.onnx"


def _converted_earlier(stored: StoredModel) -> OnnxRunner | None:
    """The file that its run ended with, or the one in the cache, if that is whole and of this very model."""
    for path in (stored.folder.resolve().parent / FOR_CPUS, _cached_file(stored)):
        if path.is_file() and not owned.is_users_file(path):
            runner = OnnxRunner(path.read_bytes())
            of_file = ModelMetadata.model_validate_json(runner.properties[METADATA_KEY])
            if of_file.digest_of_outputs() == stored.metadata.digest_of_outputs():
                return runner
    return None


def _keep_in_cache(stored: StoredModel, content: bytes) -> None:
    path = _cached_file(stored)
    path.parent.mkdir(parents=True, exist_ok=True)
    with owned.writing(path, OnConflict.SET_ASIDE) as temporary:
        temporary.write_bytes(content)
    for old in sorted(path.parent.glob("*.onnx"), key=lambda file: file.stat().st_mtime)[:-MOST_CACHED]:
        owned.remove(old)
