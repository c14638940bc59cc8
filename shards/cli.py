"""The `facetrain shards` commands. Heavy imports wait until a command runs, so that help is instant."""

import argparse
import json
import re
from pathlib import Path

from shards import info
from shards.common import options
from shards.common.workers import cores
from shards.errors import InputError
from shards.format import ShardSet
from shards.settings import BuildSettings


def add_commands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    made = {}
    for name, handler in {"build": _build, "merge": _merge, "verify": _verify, "info": show_info}.items():
        made[name] = commands.add_parser(name, help=handler.__doc__, description=handler.__doc__, allow_abbrev=False)
        made[name].set_defaults(handler=handler)
        if name != "build":
            made[name].add_argument("folder", type=Path, metavar="DIR", help="the shard set")

    add = made["build"].add_argument
    add("sources", type=Path, nargs="+", metavar="SOURCE", help="folders, or tar, tar.gz or zip archives, of images")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder, or an unfinished build to resume")
    add("--labels", type=Path, nargs="+", default=[], metavar="PATH", help="label files or their folders")
    options.add_flags(made["build"], BuildSettings)
    add("--part", type=_part, metavar="I/N", help="do one of N shares of the work (I from 0 or from 1); then merge")
    for name in ("build", "merge"):
        add = made[name].add_argument
        add("--workers", type=_positive, default=cores(), metavar="N", help="processes (default: one for each core)")
        add("--max-rejected", type=float, default=0.5, metavar="X", help="of all inputs, or of a class (default: 0.5)")
    made["info"].add_argument("--json", action="store_true", help="print JSON")
    return made


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not int(match[2]) or int(match[1]) > int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 3/8")
    return int(match[1]) % int(match[2]), int(match[2])  # Part N is part 0, so both ways of counting work.


def _build(arguments: argparse.Namespace) -> None:
    """Detect, crop and pack faces into WebDataset shards."""
    settings = options.validated(BuildSettings, options.given(arguments, BuildSettings))
    from shards.build.builder import build

    build(
        arguments.sources,
        arguments.out,
        settings,
        arguments.labels,
        workers=arguments.workers,
        part=arguments.part,
        max_rejected=arguments.max_rejected,
    )
    if not arguments.part:
        print(info.as_text(ShardSet(arguments.out)))


def _merge(arguments: argparse.Namespace) -> None:
    """Finish a build that was made in parts."""
    from shards.build.merge import merge

    merge(arguments.folder, arguments.workers, arguments.max_rejected)
    print(info.as_text(ShardSet(arguments.folder)))


def _verify(arguments: argparse.Namespace) -> None:
    """Check every byte of a shard set against its checksums."""
    from shards.verify import verify

    data = ShardSet(arguments.folder)
    if faults := list(verify(data)):
        raise InputError("\n".join([f"{data.folder} is damaged.", *faults]))
    print(f"{data.folder} is whole: {sum(data.splits.values()):,} samples in {len(data.manifest.shards):,} shards.")


def show_info(arguments: argparse.Namespace) -> None:
    """Show counts, face sizes, rejections and overlap between splits."""
    data = ShardSet(arguments.folder)
    print(json.dumps(info.as_json(data), indent=1) if arguments.json else info.as_text(data))
