"""Each command: a call of its pipeline, and the printing of the result.

A pipeline is imported only when its command runs, so that help is instant.
"""

import json
import os
import signal
import sys
import threading
from argparse import Namespace
from pathlib import Path

from dist_train.cli.flags import given_settings
from dist_train.cli.relaunch import become_the_ranks_asked_for
from dist_train.config import recipes, templates
from dist_train.config.commands import EvaluateSettings
from dist_train.runtime.process import importing_torch, is_main_process
from shards.common.options import validated
from shards.common.progress import log
from shards.errors import FacetrainError


def _print_once(result: object) -> None:
    """Every rank of a job has the result."""
    if is_main_process():
        print(result)


def build(arguments: Namespace) -> None:
    """Detect, crop and pack faces into WebDataset shards."""
    from dist_train.pipelines.build import build

    settings = given_settings(arguments)
    shards = build(arguments.sources, **settings)
    if shards.is_finished or settings.get("dry_run"):
        print(shards)


def merge(arguments: Namespace) -> None:
    """Finish a build that was made in parts."""
    from dist_train.pipelines.build import merge

    print(merge(arguments.folder, **given_settings(arguments)))


def combine(arguments: Namespace) -> None:
    """Make a shard set from others: join them, correct their labels, or drop faces."""
    from dist_train.pipelines.build import combine

    print(combine(arguments.sets, **given_settings(arguments)))


def verify(arguments: Namespace) -> None:
    """Check every byte of a shard set against its checksums."""
    from dist_train.pipelines.shard_sets import verify

    data = verify(arguments.folder)
    print(f"{data.folder} is whole: {sum(data.splits.values()):,} samples in {len(data.manifest.shards):,} shards.")


def info(arguments: Namespace) -> None:
    """Show counts, face sizes, rejections and overlap between splits."""
    from dist_train.pipelines.shard_sets import describe

    shards = describe(arguments.folder, arguments.contact_sheet)
    print(json.dumps(shards.info, indent=1) if arguments.json else shards)


def train(arguments: Namespace) -> None:
    """Fine-tune a model, or resume doing so. For several processes: accelerate launch -m dist_train train ..."""
    settings = given_settings(arguments)
    recipes.resolve(settings)  # A wrong value is refused before the seconds that importing torch takes.
    become_the_ranks_asked_for(arguments.words)
    with importing_torch():
        from dist_train.pipelines.train import train

    _print_once(train(dry_run=arguments.dry_run, **settings))


def experiment(arguments: Namespace) -> None:
    """Do a grid of runs, and tabulate them. Any flag of `train` applies to every run."""
    with importing_torch():
        from dist_train.pipelines.experiment import RunsFailed, experiment

    try:
        print(experiment(arguments.name, **given_settings(arguments)))
    except RunsFailed as error:
        print(error.experiment)
        raise


def experiment_run(arguments: Namespace) -> None:
    """Do one run of an experiment that has been planned. `experiment` starts this for you."""
    if arguments.attached:
        threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    become_the_ranks_asked_for(arguments.words)
    with importing_torch():
        from dist_train.pipelines.experiment import do_planned_run

    _print_once(do_planned_run(arguments.folder, arguments.name))


def _stop_when_input_closes() -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def evaluate(arguments: Namespace) -> None:
    """Score a model on a split, or anyone's predictions. For several processes: accelerate launch -m dist_train ..."""
    settings = given_settings(arguments)
    if arguments.run and settings.keys() <= EvaluateSettings.model_fields.keys():
        validated(EvaluateSettings, settings)  # A wrong value is refused once, and not by each rank.
        become_the_ranks_asked_for(arguments.words)
    from dist_train.pipelines.evaluate import evaluate

    _print_once(evaluate(arguments.run, **settings))


def compare(arguments: Namespace) -> None:
    """Compare two models on the images that both were scored on."""
    from dist_train.pipelines.compare import compare

    comparison = compare(arguments.first, arguments.second, **given_settings(arguments))
    print(json.dumps(comparison.metrics, indent=1) if arguments.json else comparison)


def refit(arguments: Namespace) -> None:
    """Mend a finished run for some groups, by fitting its last layer again on balanced validation rows."""
    with importing_torch():
        from dist_train.pipelines.refit import refit

    _print_once(refit(arguments.run, **given_settings(arguments)))


def inspect(arguments: Namespace) -> None:
    """Look for copies, thin cells, poor crops and, with a run, for wrong labels. The page shows faces."""
    with importing_torch():
        from dist_train.pipelines.inspect import inspect

    _print_once(inspect(arguments.data, **given_settings(arguments)))


def predict(arguments: Namespace) -> None:
    """Find the face in each photo, and write its box and probabilities."""
    with importing_torch():  # It brings torch only for a GPU, but the rest gains too.
        from dist_train.pipelines.predict import predict

    print(predict(arguments.run, arguments.sources, **given_settings(arguments)))


def explain(arguments: Namespace) -> None:
    """Draw average faces, class activation maps, and the images that most excite each output."""
    with importing_torch():
        from dist_train.pipelines.explain import explain

    print(explain(arguments.run, **given_settings(arguments)))


def report(arguments: Namespace) -> None:
    """Write the report of a run or an experiment again, from what is there now."""
    with importing_torch():
        from dist_train.pipelines.report import report

    print(report(arguments.folder, **given_settings(arguments)))


def export(arguments: Namespace) -> None:
    """Write a model as ONNX, with its normalisation and class names."""
    with importing_torch():
        from dist_train.pipelines.export import export

    print(export(arguments.run, **given_settings(arguments)))


def agreement(arguments: Namespace) -> None:
    """Combine annotators' labels by majority vote, and measure how well they agree."""
    from shards import agreement

    result = agreement.compare(arguments.annotators, arguments.tie_break, arguments.out)
    print(json.dumps(result, indent=1) if arguments.json else agreement.as_text(result))


def fetch(arguments: Namespace) -> None:
    """Download weights now, for machines that have no network."""
    from dist_train.pipelines.fetch import fetch

    configured = os.environ.get("FACETRAIN_WEIGHTS")
    out = arguments.out or (Path(configured) if configured else None)
    for path in fetch(arguments.names, out):
        print(path)
    if out and str(out) != configured:
        print(f"On the compute nodes, set FACETRAIN_WEIGHTS to {out.resolve()}")


def doctor(arguments: Namespace) -> None:
    """Check torch, CUDA, NCCL, DALI, DeepSpeed, weights and data on this machine."""
    from dist_train.pipelines.doctor import doctor

    failed = []
    for finding in doctor(arguments.data):
        print(f"{finding.part:10} {finding.verdict:7} {finding.detail}", flush=True)
        if finding.verdict == "FAILED":
            failed.append(finding.part)
    if failed:
        raise FacetrainError(f"To mend: {', '.join(failed)}.")


def init(arguments: Namespace) -> None:
    """Copy the launch configurations, recipes, experiments and SLURM scripts out for editing."""
    print(*templates.copy_out(arguments.folder), sep="\n")


def sample_photos(arguments: Namespace) -> None:
    """Draw the tutorial's folder of synthetic photos, with a table of their labels."""
    from shards.synthetic import write_sample_photos

    print(f"{arguments.folder}: {write_sample_photos(arguments.folder):,} drawn photos, and labels.csv")


def demo(arguments: Namespace) -> None:
    """Draw synthetic faces, then build, train and evaluate on them. Needs no dataset and no weights."""
    from dist_train.pipelines.build import build
    from shards.synthetic import write_dataset

    photos, data, run = arguments.out / "photos", arguments.out / "shards", arguments.out / "run"
    log.info(f"Drawing synthetic faces in {photos}. They are cartoons, so the scores below say nothing of real faces.")
    write_dataset(photos, people=500, photos_each=8)
    log.info(f"\n$ facetrain shards build {photos} --format csv --detector boxes --out {data}")
    print(build(photos, format="csv", detector="boxes", out=data))
    log.info(f"\n$ facetrain train --data {data} --out {run} --recipe demo")
    with importing_torch():
        from dist_train.pipelines.train import train

    print(train(data, out=run, recipe="demo"))
