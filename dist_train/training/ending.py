"""What follows training: the test score, explanations, the model's card and the report."""

from pathlib import Path
from typing import Any

from dist_train.config import DataSettings, TrainSettings
from dist_train.data.copies import Copies
from dist_train.data.reader import open_data
from dist_train.evaluation import results
from dist_train.evaluation.evaluate import evaluate
from dist_train.evaluation.selection import NothingToScore
from dist_train.evaluation.settings import EvaluateSettings
from dist_train.explaining.explain import explain
from dist_train.explaining.maps import NoMaps
from dist_train.explaining.settings import ExplainSettings
from dist_train.explaining.sheets import EXPLANATIONS, SINGLES, read_contents
from dist_train.hardware import default_device, tune
from dist_train.models import backbones
from dist_train.models.store import MODEL, StoredModel, move_record_out, write_card
from dist_train.ranks import Ranks
from dist_train.reporting.card import model_card
from dist_train.reporting.report import REPORT, write_report
from dist_train.training import origin
from dist_train.training.run import CONFIG, RESULT, TEST, Run
from dist_train.training.setup import Job
from shards import files, owned
from shards.errors import InputError
from shards.owned import Theirs
from shards.progress import log

AVERAGED = 32  # Images of each class in the report's explanations.
MAX_CLASSES_EXPLAINED = 16


def score_test(job: Job, run: Run, ranks: Ranks) -> dict[str, Any] | None:
    settings = job.settings
    ranks.decide(lambda: results.clear(run.folder / TEST))
    if not settings.test_split:
        return None
    shared = settings.model_dump(include={"by", *DataSettings.model_fields}) | {"loader": job.loader_name}
    how = EvaluateSettings(out=str(run.folder / TEST), split=settings.test_split, **shared)
    try:
        return evaluate(run.folder, how, ranks, job.loader.copies, Theirs.SET_ASIDE)
    except NothingToScore as reason:
        log.info(f"There is no test score. {reason}")
        return None


def close(job: Job, run: Run, result: dict[str, Any], ranks: Ranks) -> None:
    """On the main rank. result.json comes last, since it says that the run has finished."""
    model = StoredModel.open(run.folder)
    if result["test"] and len(model.about.classes) <= MAX_CLASSES_EXPLAINED:
        brief = ExplainSettings(split=job.settings.test_split, per_class=AVERAGED, steps=0)
        try:
            explain(model, job.loader.copies, brief, run.folder / EXPLANATIONS, ranks.device, Theirs.SET_ASIDE)
        except NoMaps as reason:
            log.info(reason)
    write_card(run.folder / MODEL, model_card(model.about, result["test"]))
    write_report(run.folder, run.content(result))
    owned.write_text(run.folder / RESULT, files.as_json(result), Theirs.SET_ASIDE)


def report_run(folder: Path, *, faces: bool) -> Path:
    if not (folder / CONFIG).is_file():
        raise InputError(f"{folder} is not a run or an experiment.")
    if faces and SINGLES not in (read_contents(folder / EXPLANATIONS) or {"sheets": []})["sheets"]:
        raise InputError(f"There are no single faces to show. First run: facetrain explain {folder} --examples 2")
    run = Run(folder)
    move_record_out(folder / MODEL)
    if result := run.stored_result():
        write_card(folder / MODEL, model_card(StoredModel.open(folder).about, result["test"]))
    write_report(folder, run.content(faces=faces))
    return folder / REPORT


def explain_run(path: Path, settings: ExplainSettings) -> Path:
    """`path` is a run, whose settings fill in the defaults, or a model folder by itself. Returns the folder filled."""
    model, run = StoredModel.open(path), Run(path)
    trained = TrainSettings(**run.config()["settings"]) if (path / CONFIG).is_file() else None
    if not trained and not settings.out:
        raise InputError(f"{path} is a model without its run, so give --out.")
    if settings.weights and not settings.pretrained:
        raise InputError("--weights names the file for --pretrained.")
    weights = Path(settings.weights) if settings.weights else None
    if settings.pretrained and not weights:
        if trained and origin.earlier_model(trained.weights):
            raise InputError(f"{path} started from {trained.weights}. Explain that run, or give published --weights.")
        weights = origin.weights_file(trained) if trained else backbones.pretrained_file(model.about.architecture)
        if not weights:
            raise InputError(f"{path} started from random weights, so there is no pretrained network to explain.")
    wants_data = settings.examples or settings.split or settings.per_class
    location = settings.data or (trained.data if trained and (wants_data or not settings.images) else None)
    if not location and wants_data:
        raise InputError("--examples, --split and --per-class need --data.")
    out = Path(settings.out) if settings.out else path / EXPLANATIONS
    tune(device := default_device())
    theirs = Theirs.REFUSE if settings.out else Theirs.SET_ASIDE
    explain(model, Copies(open_data(location)) if location else None, settings, out, device, theirs, weights)
    if not settings.out:
        write_report(path, run.content())
    return out
