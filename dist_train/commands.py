"""What each command does. Heavy imports wait until one runs, so that help is instant."""

import json
import os
import shutil
import signal
import sys
import threading
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import shards.cli
from dist_train import config
from dist_train.evaluation.settings import EvaluateSettings, PredictionsSettings
from dist_train.experiments.definition import ExperimentSettings
from dist_train.explaining.settings import ExplainSettings
from dist_train.relaunch import become_the_ranks_asked_for
from shards.common import options, owned
from shards.common.progress import log
from shards.errors import InputError

if TYPE_CHECKING:
    from dist_train.runtime.ranks import Ranks


def _ranks(arguments: Namespace) -> "Ranks":
    become_the_ranks_asked_for(arguments.words)
    from dist_train.runtime.ranks import Ranks

    return Ranks()


def info(arguments: Namespace) -> None:
    shards.cli.show_info(arguments)
    if arguments.contact_sheet:  # Augmentation belongs to the trainer, so this flag is added here.
        from dist_train.reporting.contact_sheet import write_contact_sheet

        write_contact_sheet(arguments.folder, arguments.contact_sheet)


def train(arguments: Namespace) -> None:
    """Fine-tune a model, or resume doing so. For several processes, give these flags to dist_train/main.py."""
    flags = options.given(arguments, config.TrainSettings)
    settings = config.resolve(flags)
    with _ranks(arguments) as ranks:
        from dist_train.training.train import dry_run, train

        (dry_run if arguments.dry_run else train)(settings, flags, ranks)


def evaluate(arguments: Namespace) -> None:
    """Score a model on a split, or anyone's predictions. For several processes: accelerate launch -m dist_train ..."""
    from dist_train.reporting.report import write_scores
    from dist_train.scores.formatting import as_text

    for_model, for_file = (options.given(arguments, kind) for kind in (EvaluateSettings, PredictionsSettings))
    from_file = "predictions" in for_file
    if from_file == bool(arguments.run):
        raise InputError("Give either a RUN with --data, or --predictions FILE.csv.")
    if odd := (for_model | for_file).keys() - (for_file if from_file else for_model).keys():
        raise InputError(
            f"--{min(odd).replace('_', '-')} does not go with {'--predictions' if from_file else 'a RUN'}."
        )
    if from_file:
        from dist_train.evaluation.results import score_file

        scores = score_file(options.validated(PredictionsSettings, for_file))
    else:
        settings = options.validated(EvaluateSettings, for_model)
        with _ranks(arguments) as ranks:
            from dist_train.evaluation.evaluate import evaluate

            scores = evaluate(arguments.run, settings, ranks)
        if not ranks.is_main:
            return
    write_scores(Path(arguments.out), scores)
    print(as_text(scores))


def compare(arguments: Namespace) -> None:
    """Compare two models on the images that both were scored on."""
    from dist_train.evaluation import compare

    found = compare.compare(arguments.first, arguments.second)
    print(json.dumps(found, indent=1) if arguments.json else compare.as_text(found))


def experiment(arguments: Namespace) -> None:
    """Do a grid of runs, and tabulate them. Any flag of `train` applies to every run."""
    own = options.given(arguments, ExperimentSettings)
    flags = {name: value for name, value in options.given(arguments, config.TrainSettings).items() if name not in own}
    from dist_train.experiments.running import experiment

    experiment(arguments.name, options.validated(ExperimentSettings, own), flags)


def experiment_run(arguments: Namespace) -> None:
    """Do one run of an experiment that has been planned. `experiment` starts this for you."""
    if arguments.attached:
        threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    with _ranks(arguments) as ranks:
        from dist_train.experiments.folder import ExperimentFolder
        from dist_train.experiments.running import run_task

        run_task(ExperimentFolder(arguments.folder), arguments.name, ranks)


def _stop_when_input_closes() -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def predict(arguments: Namespace) -> None:
    """Find the face in each photo, and write its box and probabilities."""
    from dist_train.prediction.to_file import predict_to_file
    from dist_train.runtime.hardware import default_device, tune

    tune(default_device())
    how = arguments.detector, arguments.boxes, arguments.face_ratio
    statuses = predict_to_file(arguments.run, arguments.sources, arguments.out, *how)
    print(f"{arguments.out}: {', '.join(f'{count:,} {status}' for status, count in statuses.most_common())}")


def explain(arguments: Namespace) -> None:
    """Draw average faces, class activation maps, and the images that most excite each output."""
    settings = options.validated(ExplainSettings, options.given(arguments, ExplainSettings))
    from dist_train.training.ending import explain_run

    print(f"See {explain_run(arguments.run, settings)}")


def report(arguments: Namespace) -> None:
    """Write the report of a run or an experiment again, from what is there now."""
    from dist_train.experiments.folder import PLAN, ExperimentFolder
    from dist_train.experiments.summary import summarise
    from dist_train.training.ending import report_run

    if (arguments.folder / PLAN).is_file():
        summarise(ExperimentFolder(arguments.folder), faces=arguments.faces)
    else:
        print(f"See {report_run(arguments.folder, faces=arguments.faces)}")


def export(arguments: Namespace) -> None:
    """Write a model as ONNX, with its normalisation and class names."""
    from dist_train.prediction.export import export

    out = arguments.out or arguments.run / "model.onnx"
    print(f"{out}: ONNX Runtime's probabilities are within {export(arguments.run, out):.1g} of PyTorch's.")


def agreement(arguments: Namespace) -> None:
    """Combine annotators' labels by majority vote, and measure how well they agree."""
    from shards import agreement

    report = agreement.compare(arguments.annotators, arguments.tie_break, arguments.out)
    print(json.dumps(report, indent=1) if arguments.json else agreement.as_text(report))


def fetch(arguments: Namespace) -> None:
    """Download weights now, for machines that have no network."""
    from dist_train.cluster.fetch import fetch

    fetch(arguments.names, arguments.out)


def doctor(arguments: Namespace) -> None:
    """Check torch, CUDA, NCCL, DALI, DeepSpeed, weights and data on this machine."""
    from dist_train.cluster.doctor import doctor

    doctor(arguments.data)


def init(arguments: Namespace) -> None:
    """Copy the launch configurations, recipes, experiments and SLURM scripts out for editing."""
    targets = [arguments.folder / name for name in ("launch", "slurm")]
    if taken := [target for target in targets if target.exists()]:
        raise InputError(f"{taken[0]} exists already, and may hold your edits. Choose another folder.")
    for target in targets:
        print(shutil.copytree(config.TEMPLATES / target.name, target))
    owned.begin_ledger(targets[0])
    for copy in targets[0].glob("*/*.yaml"):  # So that a later release can tell which of them have been edited.
        owned.record(copy, owned.checksum(copy))


def demo(arguments: Namespace) -> None:
    """Draw synthetic faces, then build, train and evaluate on them. Needs no dataset and no weights."""
    from shards.synthetic import write_dataset

    photos, data, run = (str(arguments.out / name) for name in ("photos", "shards", "run"))
    log.info(f"Drawing synthetic faces in {photos}. They are cartoons, so the scores below say nothing of real faces.")
    write_dataset(Path(photos), people=500, photos_each=8)
    for line in (
        ["shards", "build", photos, "--format", "csv", "--detector", "boxes", "--out", data],
        ["train", "--data", data, "--out", run, "--recipe", "demo"],
    ):
        log.info(f"\n$ facetrain {' '.join(line)}")
        step = arguments.parser.parse_args(line, Namespace(words=line))
        step.handler(step)
