"""Models like a run's, each trained without one part of its training rows, so as to judge those."""

from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dist_train.config.recipes import TrainRequest
from dist_train.data.index import Rows
from dist_train.data.splitting.stratified import stratified_group_split
from dist_train.models.metadata import ModelMetadata
from dist_train.runs.folder import RunFolder
from dist_train.runtime.ranks import Ranks
from dist_train.tasks.task import Task
from dist_train.training.checkpoints import Checkpoints
from dist_train.training.fit import build_engine
from dist_train.training.setup import prepare
from shards.common.progress import Progress
from shards.groups import renamed

_OF_THIS_MACHINE = {"engine": "ddp", "precision": "auto", "compile": "auto", "cuda_graph": "auto", "loader": "auto"}
_LEFT_OUT = {"recipe", "cache", "workers", "feature_cache", "trackers", "compress_gradients", *_OF_THIS_MACHINE}


class CrossFitting:
    """A run's training rows, cut into folds that share no person and no photo."""

    def __init__(self, run: RunFolder, metadata: ModelMetadata, data: str, fold_count: int, ranks: Ranks) -> None:
        """Nothing in the run's folder is changed."""
        settings = {name: value for name, value in run.config().settings.items() if name not in _LEFT_OUT}
        request = TrainRequest.of(settings | _OF_THIS_MACHINE | {"data": data, "out": str(run.path)})
        self._setup = prepare(request, ranks)
        self._run = run
        self._metadata = metadata
        self._ranks = ranks
        self._fold_count = fold_count
        self._rows = self._setup.loader.rows
        self._fold_of_row = self._assign_folds()
        filled = np.unique(self._fold_of_row).tolist()
        self.folds: list[int] = filled if len(filled) > 1 else []  # None if the rows are all of one person.

    def _assign_folds(self) -> NDArray[np.intp]:
        faces = self._setup.faces
        groups = np.concatenate(
            [table["leak_group"].to_numpy() for table in faces.index.records(["leak_group"], self._rows)]
        )
        groups = renamed(groups, *faces.copies.missing_joins)
        strata = self._setup.loader.labels.strata.codes[self._rows]
        folds = np.zeros(len(self._rows), np.intp)
        for fold in range(1, self._fold_count):
            rest = np.flatnonzero(folds == 0)
            share = 1 / (self._fold_count - fold + 1)
            folds[rest[stratified_group_split(groups[rest], strata[rest], share, f"fold {fold}")]] = fold
        return folds

    def rows_of(self, fold: int) -> Rows:
        return self._rows[self._fold_of_row == fold]

    def trained_without(self, fold: int) -> Task:
        """It sees each of its rows as often as the run's model saw them, and takes that model's calibration."""
        setup = self._setup
        others = self._rows[self._fold_of_row != fold]
        full_length = setup.schedule.total_steps if setup.settings.decays_to_zero else self._metadata.step
        share = len(others) / len(self._rows)
        steps = max(1, round(share * full_length))
        lengths = {"max_steps": steps, "warmup_steps": round(share * (setup.settings.warmup_steps or 0))}
        schedule = replace(setup.schedule, settings=setup.settings.model_copy(update=lengths))
        setup = replace(setup, loader=setup.loader.drawing_from(others), schedule=schedule)

        engine, source = build_engine(setup, Checkpoints(self._run.path), range(steps), self._ranks)
        title = f"Model {fold + 1} of {self._fold_count} has trained on"
        with closing(source.steps(0, steps)) as batches, closing(Progress(title, "images")) as progress:
            for step, batch in enumerate(batches):
                engine.step(batch, step, schedule.lr(step))
                progress.advance(setup.settings.batch_size, (step + 1) / steps)
        return Task(engine.task.model, self._metadata.labels).eval()
