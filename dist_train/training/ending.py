"""What follows training: the test score, explanations, the model's card and the report."""

from pathlib import Path
from typing import Any

from dist_train.config import DataSettings, TrainSettings
from dist_train.data.copies import Copies
from dist_train.data.storage.reader import open_shards
from dist_train.evaluation import results
from dist_train.evaluation.evaluate import evaluate
from dist_train.evaluation.selection import NothingToScore
from dist_train.evaluation.settings import EvaluateSettings
from dist_train.explaining.explain import explain
from dist_train.explaining.maps import NoMaps
from dist_train.explaining.settings import ExplainSettings
from dist_train.explaining.sheets import EXPLANATIONS, SINGLES, read_contents
from dist_train.models import backbones
from dist_train.models.store import MODEL, StoredModel, move_record_out, write_card
from dist_train.reporting.card import model_card
from dist_train.reporting.report import REPORT, write_report
from dist_train.runtime.hardware import default_device, tune
from dist_train.runtime.ranks import Ranks
from dist_train.training import initial_weights
from dist_train.training.run import CONFIG, RESULT, TEST, RunFolder
from dist_train.training.setup import Job
from shards.common import files, owned
from shards.common.owned import OnConflict
from shards.common.progress import log
from shards.errors import InputError

AVERAGED = 32  # Images of each class in the report's explanations.
MAX_CLASSES_EXPLAINED = 16


def score_test(job: Job, run: RunFolder, ranks: Ranks) -> dict[str, Any] | None:
    settings = job.settings
    ranks.on_main(lambda: results.clear(run.folder / TEST))
    if not settings.test_split:
        return None
    shared = settings.model_dump(include={"by", *DataSettings.model_fields}) | {"loader": job.loader_name}
    how = EvaluateSettings(out=str(run.folder / TEST), split=settings.test_split, **shared)
    try:
        return evaluate(run.folder, how, ranks, job.loader.copies, OnConflict.SET_ASIDE)
    except NothingToScore as reason:
        log.info(f"There is no test score. {reason}")
        return None


def close(job: Job, run: RunFolder, result: dict[str, Any], ranks: Ranks) -> None:
    """On the main rank. result.json comes last, since it says that the run has finished."""
    model = StoredModel.open(run.folder)
    if result["test"] and len(model.about.classes) <= MAX_CLASSES_EXPLAINED:
        brief = ExplainSettings(split=job.settings.test_split, per_class=AVERAGED, steps=0)
        try:
            explain(model, job.loader.copies, brief, run.folder / EXPLANATIONS, ranks.device, OnConflict.SET_ASIDE)
        except NoMaps as reason:
            log.info(reason)
    write_card(run.folder / MODEL, model_card(model.about, result["test"]))
    write_report(run.folder, run.content(result))
    owned.write_text(run.folder / RESULT, files.as_json(result), OnConflict.SET_ASIDE)


def report_run(folder: Path, *, faces: bool) -> Path:
    if not (folder / CONFIG).is_file():
        raise InputError(f"{folder} is not a run or an experiment.")
    if faces and SINGLES not in (read_contents(folder / EXPLANATIONS) or {"sheets": []})["sheets"]:
        raise InputError(f"There are no single faces to show. First run: facetrain explain {folder} --examples 2")
    run = RunFolder(folder)
    move_record_out(folder / MODEL)
    if result := run.stored_result():
        write_card(folder / MODEL, model_card(StoredModel.open(folder).about, result["test"]))
    write_report(folder, run.content(faces=faces))
    return folder / REPORT


def explain_run(path: Path, settings: ExplainSettings) -> Path:
    """`path` is a run, whose settings fill in the defaults, or a model folder by itself. Returns the folder filled."""
    model, run = StoredModel.open(path), RunFolder(path)
    trained = TrainSettings(**run.config()["settings"]) if (path / CONFIG).is_file() else None
    if not trained and not settings.out:
        raise InputError(f"{path} is a model without its run, so give --out.")
    if settings.weights and not settings.pretrained:
        raise InputError("--weights names the file for --pretrained.")
    weights = Path(settings.weights) if settings.weights else None
    if settings.pretrained and not weights:
        if trained and initial_weights.earlier_model(trained.weights):
            raise InputError(f"{path} started from {trained.weights}. Explain that run, or give published --weights.")
        weights = (
            initial_weights.weights_file(trained) if trained else backbones.pretrained_file(model.about.architecture)
        )
        if not weights:
            raise InputError(f"{path} started from random weights, so there is no pretrained network to explain.")
    wants_data = settings.examples or settings.split or settings.per_class
    location = settings.data or (trained.data if trained and (wants_data or not settings.images) else None)
    if not location and wants_data:
        raise InputError("--examples, --split and --per-class need --data.")
    out = Path(settings.out) if settings.out else path / EXPLANATIONS
    tune(device := default_device())
    on_conflict = OnConflict.REFUSE if settings.out else OnConflict.SET_ASIDE
    explain(model, Copies(open_shards(location)) if location else None, settings, out, device, on_conflict, weights)
    if not settings.out:
        write_report(path, run.content())
    return out
