"""The `facetrain` command. Heavy imports wait until a command runs, so that help is instant."""

import argparse
import errno
import io
import json
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import shards.cli
from dist_train import config
from dist_train.evaluation.settings import EvaluateSettings
from shards import options
from shards.errors import Failure, InputError
from shards.progress import log

if TYPE_CHECKING:
    from dist_train.ranks import Ranks

Handler = Callable[[argparse.Namespace], None]


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("facetrain", description="Train face-attribute classifiers on millions of images.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: Handler) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=handler.__doc__, description=handler.__doc__, allow_abbrev=False)
        made.set_defaults(handler=handler)
        return made

    info = shards.cli.add_commands(commands.add_parser("shards", help="Build, check and describe shard sets."))["info"]
    info.add_argument(
        "--contact-sheet", type=Path, metavar="FILE", help="write crops and their augmentations as an image"
    )
    info.set_defaults(handler=_info)
    train = command("train", _train)
    options.add_flags(train, config.TrainSettings, show_defaults=False)
    train.add_argument("--dry-run", action="store_true", help="print the settings, quotas and step counts, and stop")
    evaluate = command("evaluate", _evaluate)
    evaluate.add_argument("run", type=Path, metavar="RUN", help="a run, or its model folder")
    options.add_flags(evaluate, EvaluateSettings)
    agreement = command("agreement", _agreement)
    add = agreement.add_argument
    add("annotators", type=Path, nargs="+", metavar="PATH", help="a file or folder for each annotator, or their parent")
    add("--tie-break", type=Path, nargs="+", default=[], metavar="PATH", help="further labels, which settle ties")
    add("--out", type=Path, metavar="FILE.csv", help="write each item's votes and outcome here")
    add("--json", action="store_true", help="print JSON")
    add = command("fetch", _fetch).add_argument
    add("names", nargs="*", metavar="NAME", help="backbones and detectors (default: yunet and the named backbones)")
    add("--out", type=Path, metavar="DIR", help="the folder to fill (default: FACETRAIN_WEIGHTS, else the caches)")
    command("doctor", _doctor).add_argument("--data", metavar="DIR", help="a shard set or its URL, to check as well")
    command("init", _init).add_argument("folder", type=Path, metavar="DIR", help="where launch/ and slurm/ go")
    command("demo", _demo).add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="(default: demo)")
    return top


@contextmanager
def _ranks() -> Iterator["Ranks"]:
    from dist_train.ranks import Ranks

    ranks = Ranks()
    try:
        yield ranks
    finally:
        ranks.close(together=sys.exc_info()[0] is None)


def _info(arguments: argparse.Namespace) -> None:
    shards.cli.show_info(arguments)
    if arguments.contact_sheet:  # Augmentation belongs to the trainer, so this flag is added here.
        from dist_train.reporting.contact_sheet import write_contact_sheet

        write_contact_sheet(arguments.folder, arguments.contact_sheet)


def _agreement(arguments: argparse.Namespace) -> None:
    """Combine annotators' labels by majority vote, and measure how well they agree."""
    from shards import agreement

    report = agreement.compare(arguments.annotators, arguments.tie_break, arguments.out)
    print(json.dumps(report, indent=1) if arguments.json else agreement.as_text(report))


def _train(arguments: argparse.Namespace) -> None:
    """Fine-tune a model, or resume doing so. For several processes, give these flags to dist_train/main.py."""
    flags = options.given(arguments, config.TrainSettings)
    settings = config.resolve(flags)
    with _ranks() as ranks:
        from dist_train.training.train import dry_run, train

        (dry_run if arguments.dry_run else train)(settings, flags, ranks)


def _evaluate(arguments: argparse.Namespace) -> None:
    """Score a model on a split. For several processes: accelerate launch -m dist_train evaluate ..."""
    settings = options.checked(EvaluateSettings, options.given(arguments, EvaluateSettings))
    with _ranks() as ranks:
        from dist_train.evaluation import evaluate, metrics

        scores = evaluate.evaluate(arguments.run, settings, ranks)
        if ranks.is_main:
            print(metrics.as_text(scores))


def _fetch(arguments: argparse.Namespace) -> None:
    """Download weights now, for machines that have no network."""
    from dist_train.cluster.fetch import fetch

    fetch(arguments.names, arguments.out)


def _doctor(arguments: argparse.Namespace) -> None:
    """Check torch, CUDA, NCCL, DALI, DeepSpeed, weights and data on this machine."""
    from dist_train.cluster.doctor import doctor

    doctor(arguments.data)


def _init(arguments: argparse.Namespace) -> None:
    """Copy the launch configurations, recipes and SLURM scripts out for editing."""
    targets = [arguments.folder / name for name in ("launch", "slurm")]
    if taken := [target for target in targets if target.exists()]:
        raise InputError(f"{taken[0]} exists already, and may hold your edits. Choose another folder.")
    for target in targets:
        print(shutil.copytree(config.TEMPLATES / target.name, target))


def _demo(arguments: argparse.Namespace) -> None:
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
        step = parser().parse_args(line)
        step.handler(step)


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 done, 2 bad input, 1 otherwise."""
    arguments = parser().parse_args(argv)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        arguments.handler(arguments)
    except Failure as failure:
        if str(failure):  # It is empty if the ranks have reported it already.
            log.error(failure)
        return failure.status
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, FileExistsError, PermissionError) as error:
        log.error(f"{error.filename}: {error.strerror}.")
        return 2
    except BrokenPipeError:  # As with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
            raise
        log.error(f"Could not write: {error}. Finished work is kept. Make room, then run the same command again.")
        return 1
    except KeyboardInterrupt:
        log.error("Interrupted. The same command carries on.")
        return 1
    return 0


def run(argv: Sequence[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A batch job's locale may know only ASCII.
    status = main(argv)
    if "RANK" in os.environ:
        # DeepSpeed keeps the process group alive, and its threads can abort a finished job as Python shuts down.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
