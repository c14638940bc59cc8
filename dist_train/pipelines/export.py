"""`facetrain export`."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from dist_train.config.commands import EvaluateSettings, ExportSettings
from dist_train.config.fields import settings_of
from dist_train.config.keywords import StrPath, as_path, takes_settings
from dist_train.data.faces import FaceSet
from dist_train.data.prefetch import Prefetcher
from dist_train.data.splitting.names import HOLDOUT
from dist_train.evaluation.model import outcomes_of
from dist_train.evaluation.selection import NothingToScore, Selection, select
from dist_train.models.store import StoredModel
from dist_train.pipelines.result import NotebookTable, NotebookView, Result
from dist_train.prediction.export import converted
from dist_train.prediction.onnx_runner import OnnxRunner
from dist_train.prediction.opening import INT8_FILE
from dist_train.prediction.quantising import CALIBRATION_IMAGES, quantised
from dist_train.runs.folder import RunFolder
from dist_train.runtime.process import library_call
from dist_train.scores.paired import PairedScores, paired_scores, together
from dist_train.tasks.target import Outputs, split_outputs, targets_of
from shards.common import owned
from shards.common.options import validated
from shards.common.progress import Progress, log
from shards.common.text import format_table
from shards.common.workers import cores, ordered_map
from shards.errors import InputError
from shards.faces.photo import Pixels

MOST_COMPARED = 5_000  # validation images
IMAGES_PER_TASK = 32
NAMES = ("float32", "int8")


class ExportedModel(Result):
    """An ONNX file, as `export` returns it.

    Attributes:
        path: The file.
        largest_difference: Between ONNX Runtime's probabilities and PyTorch's, on a few drawn faces, before any int8.
        cost: With `int8`, the scores on validation rows before and after, as `compare` gives them. Otherwise None.
    """

    path: Path

    def __init__(self, path: Path, largest_difference: float, cost: PairedScores | None = None) -> None:
        super().__init__(path)
        self.largest_difference = largest_difference
        self.cost = cost

    def _heading(self) -> str:
        if self.cost:
            return f"{self._path_as_given}: what int8 costs, on {self.cost.n:,} validation images."
        agreement = f"ONNX Runtime's probabilities are within {self.largest_difference:.1g} of PyTorch's"
        return f"{self._path_as_given}: {agreement}."

    def _tables(self) -> list[list[list[str]]]:
        return [self.cost.table(NAMES, with_classes=True)] if self.cost else []

    def __str__(self) -> str:
        return "\n".join([self._heading(), *map(format_table, self._tables())])

    def _notebook_view(self) -> NotebookView:
        return NotebookView(heading=self._heading(), tables=[NotebookTable("", rows) for rows in self._tables()])


@takes_settings(settings_of(ExportSettings))
@library_call()
def export(run: StrPath, **settings: Any) -> ExportedModel:
    """Write the model of `run` as ONNX, with its normalisation, calibration and class names."""
    checked = validated(ExportSettings, settings)
    folder = as_path(run)
    out = Path(checked.out or folder / (INT8_FILE if checked.int8 else "model.onnx"))
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out must name an .onnx file, not {out}.")
    if checked.data and not checked.int8:
        raise InputError("--data is for --int8.")
    owned.require_free(out)
    stored = StoredModel.open(folder)
    validation = _ValidationImages(stored, checked.data) if checked.int8 else None

    content, runner, difference = converted(stored)
    cost = None
    if validation:
        log.info("Quantising on validation images.")
        content = quantised(content, np.concatenate(list(validation.images(CALIBRATION_IMAGES))))
        cost = validation.compare([runner, OnnxRunner(content)])
    out.parent.mkdir(parents=True, exist_ok=True)
    with owned.writing(out) as temporary:
        temporary.write_bytes(content)
    return ExportedModel(out, difference, cost)


class _ValidationImages:
    """The validation rows of a model's run. Test rows have no say in a model, and so none in whether int8 will do."""

    def __init__(self, stored: StoredModel, location: str | None) -> None:
        run = RunFolder(stored.folder.resolve().parent)
        if not location and not run.exists():
            raise InputError(
                "--int8 needs the model's validation rows. Give the shard set that it learned from as --data."
            )
        self._metadata = stored.metadata
        self._faces = FaceSet.at(location or run.config().settings["data"])
        if self._faces.fingerprint != stored.metadata.data.fingerprint:
            raise InputError(
                f"{self._faces.name} is not the shard set that the model learned from. Give that as --data."
            )
        try:
            self._selection = select(stored, self._faces, EvaluateSettings(data=self._faces.name, split=HOLDOUT))
        except NothingToScore:
            raise InputError("--int8 needs validation rows, and this run held none out.") from None

    def _sample(self, most: int) -> Selection:
        """Rows lie by class, so evenly spaced ones have each in its share."""
        count = len(self._selection.rows)
        is_taken = np.zeros(count, bool)
        is_taken[np.linspace(0, count, min(most, count), endpoint=False).astype(int)] = True
        return self._selection.only(is_taken)

    def images(self, most: int) -> Iterator[Pixels]:
        faces, sample = self._faces, self._sample(most)
        size = self._metadata.preprocessing.image_size
        prefetcher = Prefetcher(
            faces.index, faces.store, sample.rows, image_size=size, batch_size=IMAGES_PER_TASK, zoom=sample.zoom
        )
        return (batch.images.permute(0, 2, 3, 1).numpy() for batch in prefetcher.once(sample.rows))

    def compare(self, runners: Sequence[OnnxRunner]) -> PairedScores:
        sample = self._sample(MOST_COMPARED)
        targets = targets_of(self._metadata)
        by_runner = [split_outputs(targets, outputs) for outputs in self._outputs(runners, len(sample.rows))]
        pairs = {}
        for truth in sample.truths:
            if truth.is_known.any():
                before, after = (
                    outcomes_of(truth, by_head[truth.head], sample.identities, {}) for by_head in by_runner
                )
                pairs[truth.target.name] = before, after
        each = {name: paired_scores(pair, NAMES) for name, pair in pairs.items()}
        return together(each, list(pairs.values()))

    def _outputs(self, runners: Sequence[OnnxRunner], count: int) -> list[Outputs]:
        def run_all(images: Pixels) -> list[Outputs]:
            return [runner(images) for runner in runners]

        batches = []
        with ThreadPoolExecutor(cores()) as pool, closing(Progress("Compared", "images")) as progress:
            for outputs in ordered_map(pool, run_all, self.images(count), 2 * cores()):
                batches.append(outputs)
                progress.advance(len(outputs[0]), min(1, len(batches) * IMAGES_PER_TASK / count))
        return list(map(np.concatenate, zip(*batches, strict=True)))
