"""`facetrain refit`: a copy of a finished run, whose model's last layer treats some groups alike."""

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dist_train.config.commands import RefitSettings
from dist_train.config.fields import settings_of
from dist_train.config.keywords import StrPath, as_path, takes_settings
from dist_train.config.sections import StorageSettings
from dist_train.config.training import RunSettings
from dist_train.data.faces import FaceSet
from dist_train.models import tensors
from dist_train.models.metadata import ModelMetadata
from dist_train.models.store import WEIGHTS, StoredModel, save_model
from dist_train.pipelines.train import Run, finalize, score_test
from dist_train.reporting.card import model_card
from dist_train.runs.folder import RunFolder
from dist_train.runs.records import RunConfig, RunResult
from dist_train.runtime.joining import join_ranks
from dist_train.runtime.process import library_call
from dist_train.runtime.ranks import Ranks
from dist_train.tasks.task import Task
from dist_train.training.refitting import refitted
from shards.common import files, owned
from shards.common.options import validated
from shards.common.owned import OnConflict
from shards.errors import InputError


@takes_settings(settings_of(RefitSettings))
@library_call()
def refit(run: StrPath, **settings: Any) -> Run:
    """Fit the last layer of a finished run's model again, on its validation rows, balanced over class × group.

    `out` becomes a run of its own, with the new model, its test scores and its report. `run` is left as it is.
    """
    checked = validated(RefitSettings, settings)
    with join_ranks() as ranks:
        return refit_on(ranks, RunFolder(as_path(run)), checked)


def refit_on(ranks: Ranks, source: RunFolder, request: RefitSettings) -> Run:
    """Do so on every rank."""
    finished = source.result() if source.exists() else None
    if not finished:
        raise InputError(f"{source.path} is not a finished run. If it was stopped, its training command carries on.")
    config, model, out = source.config(), StoredModel.open(source.path), RunFolder(Path(request.out))
    _require_free(source, out)
    settings = RunSettings(**config.settings | {"data": request.data or config.settings["data"], "out": request.out})
    storage = StorageSettings.taken_from(settings, cache=None, workers=None)
    faces = ranks.main_first(lambda: FaceSet.open(storage, ranks.count))
    if faces.fingerprint != config.data_fingerprint:
        raise InputError(f"{faces.name} is not the shard set that the model learned from. Give that as --data.")

    task, metadata = refitted(model, faces, request.balance_by, storage, ranks)
    settings = settings.model_copy(update={"by": metadata.refitted_by, "cache": None, "workers": None})
    config = config.model_copy(update={"settings": settings.public(), "refitted_by": metadata.refitted_by})
    result = RunResult(steps=finished.steps, stopped_early=finished.stopped_early, model_step=finished.model_step)
    with ExitStack() as claim:
        ranks.on_main(lambda: claim.enter_context(out.claimed()))
        ranks.on_main(lambda: _write_run(source, model, out, config, task, metadata))
        result.test = score_test(out, faces, settings, "cpu", ranks)
        ranks.on_main(lambda: finalize(out, faces, result, ranks.device))
    return Run(settings, "", result)


def _require_free(source: RunFolder, out: RunFolder) -> None:
    """Only an earlier refitting may be replaced, since that takes no training to make again."""
    out.require_ours()
    if out.exists() and (not out.config().refitted_by or out.path.samefile(source.path)):
        raise InputError(f"{out.path} is a run, whose model would be lost. Choose another --out.")


def _write_run(
    source: RunFolder, model: StoredModel, out: RunFolder, config: RunConfig, task: Task, metadata: ModelMetadata
) -> None:
    owned.begin_ledger(out.path)
    out.write_config(config)
    owned.remove(out.result_file)
    copies = {out.seen_file: model.seen_file(), out.metrics_file: source.metrics_file}
    for destination, original in copies.items():
        if original and original.exists():
            with owned.writing(destination, OnConflict.SET_ASIDE) as temporary:
                shutil.copyfile(original, temporary)
    with files.temporary_for(out.path / WEIGHTS) as weights:
        tensors.save(task.model.network.state_dict(), weights)
        save_model(out.model, metadata, weights, model_card(metadata))
