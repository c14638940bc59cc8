"""The commands, and the arguments of each."""

import argparse
import difflib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from dist_train.cli import commands
from dist_train.cli.flags import add_flags
from dist_train.config import commands as sections
from dist_train.config import templates
from dist_train.config.fields import SettingInfo, settings_of
from dist_train.config.training import TrainSettings
from dist_train.experiments.definition import ExperimentSettings
from shards.settings import BuildSettings

Handler = Callable[[argparse.Namespace], None]


class Parser(argparse.ArgumentParser):
    """A parser that knows its subcommands, and whose errors are one line."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.subcommands: dict[str, Parser] = {}
        self._chooser: Any = None

    def add_command(self, name: str, summary: str | None, handler: Handler | None = None) -> "Parser":
        """Add a subcommand. One with no `handler` has subcommands of its own."""
        self._chooser = self._chooser or self.add_subparsers(required=True, metavar="COMMAND")
        command: Parser = self._chooser.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if handler:
            command.set_defaults(handler=handler)
        self.subcommands[name] = command
        return command

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if not self.subcommands:
            self._refuse_unknown_flags(args)
        return super().parse_known_args(args, namespace)

    def _refuse_unknown_flags(self, words: list[str]) -> None:
        """Left to itself, argparse passes a mistyped flag up to the top, whose help does not list the right one."""
        known = sorted(flag for action in self._actions for flag in action.option_strings if flag.startswith("--"))
        for word in words:
            if word == "--":
                return
            flag = word.partition("=")[0]
            if flag.startswith("--") and flag not in known and " " not in flag:
                suggestion = "".join(f"Did you mean {name}? " for name in difflib.get_close_matches(flag, known, 1))
                self.exit(2, f"{self.prog} has no flag {flag}. {suggestion}Choose from: {', '.join(known)}.\n")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See --help.\n")


class _PrintVersion(argparse.Action):
    """Looks the version up only when it is asked for, since that is slow beside the rest of the start."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        import importlib.metadata

        print("facetrain", importlib.metadata.version("facetrain"))
        parser.exit()


def make_parser() -> Parser:
    top = Parser("facetrain", description="Train face-attribute classifiers on millions of images.")
    top.add_argument("--version", action=_PrintVersion, nargs=0, help="print the version")
    _add_shard_commands(top.add_command("shards", "Build, combine, check and describe shard sets."))
    _add_training_commands(top)
    _add_model_commands(top)
    _add_other_commands(top)
    return top


def _command(parent: Parser, handler: Handler) -> Parser:
    """It is named after its handler, and described by the handler's docstring."""
    return parent.add_command(handler.__name__.replace("_", "-"), handler.__doc__, handler)


def _add_run(command: Parser, nargs: str | None = None) -> None:
    command.add_argument("run", type=Path, nargs=nargs, metavar="RUN", help="a run, or its model folder")


def _add_json(command: Parser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")


def _requiring_only_out(settings: list[SettingInfo]) -> list[SettingInfo]:
    """A function can return its result, but a command has to write it."""
    return [setting._replace(is_required=setting.name == "out") for setting in settings]


def _add_shard_commands(shards: Parser) -> None:
    build = _command(shards, commands.build)
    build.add_argument(
        "sources", type=Path, nargs="+", metavar="SOURCE", help="folders, or tar or zip archives, of images"
    )
    add_flags(build, settings_of(sections.BuildOutputSettings, BuildSettings, sections.MergeSettings))

    combine = _command(shards, commands.combine)
    combine.add_argument("sets", type=Path, nargs="+", metavar="DIR", help="the shard sets, which are left as they are")
    add_flags(combine, settings_of(sections.CombineSettings))

    merge = _command(shards, commands.merge)
    verify = _command(shards, commands.verify)
    info = _command(shards, commands.info)
    for command in (merge, verify, info):
        command.add_argument("folder", type=Path, metavar="DIR", help="the shard set")
    add_flags(merge, settings_of(sections.MergeSettings))
    _add_json(info)
    info.add_argument("--contact-sheet", type=Path, metavar="FILE", help="draw crops and their augmentations here")


def _add_training_commands(top: Parser) -> None:
    train = _command(top, commands.train)
    train.add_argument("--dry-run", action="store_true", help="print the settings, quotas and step counts, and stop")
    add_flags(train, settings_of(TrainSettings), from_recipe=True)

    experiment = _command(top, commands.experiment)
    experiment.add_argument(
        "name", metavar="NAME|FILE", help=f"{', '.join(templates.built_in('experiments'))}, or a YAML file"
    )
    add_flags(experiment, settings_of(ExperimentSettings))
    add_flags(experiment, settings_of(TrainSettings, leaving_out=["data", "out"]), from_recipe=True)


def _add_model_commands(top: Parser) -> None:
    evaluate = _command(top, commands.evaluate)
    _add_run(evaluate, nargs="?")
    add_flags(evaluate, _requiring_only_out(settings_of(sections.EvaluateSettings, sections.PredictionsSettings)))

    compare = _command(top, commands.compare)
    for name in ("first", "second"):
        compare.add_argument(
            name, type=Path, metavar=name.upper(), help="a tested run, an evaluation's folder, or a predictions file"
        )
    add_flags(compare, settings_of(sections.CompareSettings))
    _add_json(compare)

    refit = _command(top, commands.refit)
    refit.add_argument("run", type=Path, metavar="RUN", help="a finished run, which is left as it is")
    add_flags(refit, settings_of(sections.RefitSettings))

    inspect = _command(top, commands.inspect)
    inspect.add_argument("data", metavar="DIR", help="the shard set: a folder or a URL")
    add_flags(inspect, settings_of(sections.InspectSettings))

    predict = _command(top, commands.predict)
    predict.add_argument("run", type=Path, metavar="RUN", help="a run, its model folder, or an exported .onnx file")
    predict.add_argument(
        "sources", type=Path, nargs="+", metavar="IMAGE_OR_FOLDER", help="photos, folders, or tar or zip archives"
    )
    add_flags(predict, _requiring_only_out(settings_of(sections.PredictSettings)))

    explain = _command(top, commands.explain)
    _add_run(explain)
    add_flags(explain, settings_of(sections.ExplainSettings))

    report = _command(top, commands.report)
    report.add_argument("folder", type=Path, metavar="DIR", help="a run or an experiment")
    add_flags(report, settings_of(sections.ReportSettings))

    export = _command(top, commands.export)
    _add_run(export)
    add_flags(export, settings_of(sections.ExportSettings))


def _add_other_commands(top: Parser) -> None:
    agreement = _command(top, commands.agreement)
    agreement.add_argument(
        "annotators", type=Path, nargs="+", metavar="PATH", help="a file or folder for each annotator, or their parent"
    )
    agreement.add_argument(
        "--tie-break", type=Path, nargs="+", default=[], metavar="PATH", help="further labels, which settle ties"
    )
    agreement.add_argument(
        "--out", type=Path, metavar="FILE", help="write each item's votes and outcome to this CSV file"
    )
    _add_json(agreement)

    fetch = _command(top, commands.fetch)
    fetch.add_argument(
        "names", nargs="*", metavar="NAME", help="backbones and detectors (default: yunet and timm's named backbones)"
    )
    fetch.add_argument(
        "--out", type=Path, metavar="DIR", help="the folder to fill (default: FACETRAIN_WEIGHTS, else the caches)"
    )

    doctor = _command(top, commands.doctor)
    doctor.add_argument("--data", metavar="DIR", help="a shard set or its URL, to check as well")

    init = _command(top, commands.init)
    init.add_argument("folder", type=Path, metavar="DIR", help="where launch/ and slurm/ go")

    sample_photos = _command(top, commands.sample_photos)
    sample_photos.add_argument("folder", type=Path, metavar="DIR", help="the folder to fill")

    demo = _command(top, commands.demo)
    demo.add_argument(
        "--out", type=Path, default=Path("demo"), metavar="DIR", help="the folder to fill (default: demo)"
    )

    experiment_run = _command(top, commands.experiment_run)
    experiment_run.add_argument("folder", type=Path, metavar="DIR", help="the experiment")
    experiment_run.add_argument("name", metavar="NAME", help="the run, as in its tasks/")
    experiment_run.add_argument("--attached", action="store_true", help="save and stop when standard input closes")
