"""The `facetrain` command line: its flags, and its exit statuses. `commands` has what each command does."""

import argparse
import difflib
import errno
import importlib.metadata
import io
import logging
import os
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import shards.cli
from dist_train import commands, config
from dist_train.evaluation.settings import EvaluateSettings, PredictionsSettings
from dist_train.experiments.definition import ExperimentSettings
from dist_train.explaining.settings import ExplainSettings
from shards.common import options
from shards.common.progress import log
from shards.errors import FacetrainError

RUN: dict[str, Any] = {"type": Path, "metavar": "RUN", "help": "a run, or its model folder"}

CARRY_ON = ("train", "predict", "experiment", "experiment-run", "demo")  # The others start again.


class _Parser(argparse.ArgumentParser):
    """Left to itself, argparse passes a mistyped flag up to the top, whose help does not list the right one."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        known = sorted(flag for action in self._actions for flag in action.option_strings if flag.startswith("--"))
        for word in args if self.get_default("handler") else ():
            if word == "--":
                break
            if (flag := word.partition("=")[0]).startswith("--") and flag not in known and " " not in flag:
                close = "".join(f"Did you mean {name}? " for name in difflib.get_close_matches(flag, known, 1))
                self.exit(2, f"{self.prog} has no flag {flag}. {close}Choose from: {', '.join(known)}.\n")
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See --help.\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print("facetrain", importlib.metadata.version("facetrain"))
        parser.exit()


def parser() -> argparse.ArgumentParser:
    top = _Parser("facetrain", description="Train face-attribute classifiers on millions of images.")
    top.add_argument("--version", action=_Version, nargs=0, help="print the version")
    top.set_defaults(parser=top)
    group = top.add_subparsers(required=True, metavar="COMMAND")

    def command(handler: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        name = handler.__name__.replace("_", "-")
        made = group.add_parser(name, help=handler.__doc__, description=handler.__doc__, allow_abbrev=False)
        made.set_defaults(handler=handler)
        return made

    info = shards.cli.add_commands(group.add_parser("shards", help="Build, check and describe shard sets."))["info"]
    info.add_argument("--contact-sheet", type=Path, metavar="FILE", help="draw crops and their augmentations here")
    info.set_defaults(handler=commands.info)

    options.add_flags(train := command(commands.train), config.TrainSettings, show_defaults=False)
    train.add_argument("--dry-run", action="store_true", help="print the settings, quotas and step counts, and stop")

    options.add_flags(evaluate := command(commands.evaluate), EvaluateSettings, PredictionsSettings)
    evaluate.add_argument("run", nargs="?", **RUN)

    add = command(commands.compare).add_argument
    for name in ("first", "second"):
        add(name, type=Path, metavar=name.upper(), help="a tested run, an evaluation's folder, or a predictions file")
    add("--json", action="store_true", help="print JSON")

    experiment = command(commands.experiment)
    experiment.add_argument("name", metavar="NAME|FILE", help="vmer-paper, adience-cv, or a YAML file")
    options.add_flags(experiment, ExperimentSettings)
    for_runs = experiment.add_argument_group("for every run")
    options.add_flags(for_runs, config.TrainSettings, show_defaults=False, but=["data", "out"])

    add = command(commands.predict).add_argument
    add("run", **RUN)
    add("sources", type=Path, nargs="+", metavar="IMAGE_OR_FOLDER", help="photos, folders, or tar or zip archives")
    add("--out", type=Path, required=True, metavar="FILE.csv", help="gets a row for each photo")
    add("--detector", choices=["yunet", "res10", "none"], help="find every face with this; `none` takes images whole")
    add(
        "--face-ratio",
        type=float,
        metavar="X",
        help="how much of the training crops the face spans, if that is unknown",
    )
    add("--boxes", type=Path, metavar="FILE.csv", help="take the faces from this table's file, x, y, w and h columns")

    options.add_flags(explain := command(commands.explain), ExplainSettings)
    explain.add_argument("run", **RUN)

    add = command(commands.report).add_argument
    add("folder", type=Path, metavar="DIR", help="a run or an experiment")
    add("--faces", action="store_true", help="also show the single faces that `explain` drew")

    add = command(commands.export).add_argument
    add("run", **RUN)
    add("--out", type=Path, metavar="FILE.onnx", help="the file to write (default: RUN/model.onnx)")

    add = command(commands.agreement).add_argument
    add("annotators", type=Path, nargs="+", metavar="PATH", help="a file or folder for each annotator, or their parent")
    add("--tie-break", type=Path, nargs="+", default=[], metavar="PATH", help="further labels, which settle ties")
    add("--out", type=Path, metavar="FILE.csv", help="write each item's votes and outcome here")
    add("--json", action="store_true", help="print JSON")

    add = command(commands.fetch).add_argument
    add("names", nargs="*", metavar="NAME", help="backbones and detectors (default: yunet and timm's named backbones)")
    add("--out", type=Path, metavar="DIR", help="the folder to fill (default: FACETRAIN_WEIGHTS, else the caches)")

    command(commands.doctor).add_argument("--data", metavar="DIR", help="a shard set or its URL, to check as well")
    command(commands.init).add_argument("folder", type=Path, metavar="DIR", help="where launch/ and slurm/ go")
    add = command(commands.demo).add_argument
    add("--out", type=Path, default=Path("demo"), metavar="DIR", help="the folder to fill (default: demo)")

    add = command(commands.experiment_run).add_argument
    add("folder", type=Path, metavar="DIR", help="the experiment")
    add("name", metavar="NAME", help="the run, as in its tasks/")
    add("--attached", action="store_true", help="save and stop when standard input closes")
    return top


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 done, 2 bad input, 1 otherwise."""
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = parser().parse_args(words, argparse.Namespace(words=words))
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        arguments.handler(arguments)
    except FacetrainError as failure:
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
        carries_on = words[0] in CARRY_ON or words[:2] in (["shards", "build"], ["shards", "merge"])
        log.error("Interrupted. The same command carries on." if carries_on else "Interrupted.")
        return 1
    return 0


def run(argv: Sequence[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A batch job's locale may know only ASCII.
    status = main(argv)
    # DeepSpeed keeps the process group alive, and its threads can abort a finished job as Python shuts down. After a
    # failure, Python would wait for loader threads that a stalled store may hold for ever.
    is_loading = any(thread.name.startswith("facetrain-loader") for thread in threading.enumerate())
    if "RANK" in os.environ or (status and is_loading):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
