"""`facetrain shards build`, `merge` and `combine`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2

from dist_train.config.commands import BuildOutputSettings, CombineSettings, MergeSettings
from dist_train.config.fields import settings_of
from dist_train.config.keywords import StrPath, as_path, takes_settings
from dist_train.config.yaml_files import read_class_map
from dist_train.pipelines.shard_sets import Shards
from dist_train.runtime.process import library_call, shared_by_threads
from shards.build import builder
from shards.build.merge import merge as merge_parts
from shards.build.spool import Part
from shards.common.options import Settings, validated
from shards.common.workers import cores
from shards.errors import InputError
from shards.settings import BuildSettings


@takes_settings(settings_of(BuildOutputSettings, BuildSettings, MergeSettings))
@library_call()
def build(sources: StrPath | Sequence[StrPath], **settings: Any) -> Shards:
    """Detect, crop and pack the faces of a dataset into a shard set. The same call carries on after an interruption.

    `sources` are one or more folders, or tar or zip archives, of images.
    """
    paths = _as_paths(sources)
    if not paths:
        raise InputError("Give at least one source: a folder, or a tar or zip archive.")
    output = _section(BuildOutputSettings, settings)
    limits = _section(MergeSettings, settings)
    out = Path(output.out)
    part = _parse_part(output.part) if output.part else None
    workers = limits.workers or cores()
    build_settings = _section(BuildSettings, settings)
    labels = [Path(path) for path in output.labels]
    if output.dry_run:
        return Shards(out, builder.dry_run(paths, out, build_settings, labels, limits.max_rejected))
    with _single_threaded_opencv():
        builder.build(
            paths,
            out,
            build_settings,
            labels,
            workers=workers,
            part=part,
            max_rejected=limits.max_rejected,
        )
        if part and output.merge_if_last and _all_parts_are_done(out, part[1]):
            merge_parts(out, workers, limits.max_rejected)
    return Shards(out)


@takes_settings(settings_of(MergeSettings))
@library_call()
def merge(folder: StrPath, **settings: Any) -> Shards:
    """Finish a build that was made in parts."""
    limits = validated(MergeSettings, settings)
    with _single_threaded_opencv():
        merge_parts(as_path(folder), limits.workers or cores(), limits.max_rejected)
    return Shards(as_path(folder))


@takes_settings(settings_of(CombineSettings))
@library_call()
def combine(sets: StrPath | Sequence[StrPath], **settings: Any) -> Shards:
    """Make a shard set from one or more others, with their labels corrected or some faces dropped.

    The `sets` are left as they are, and their sources are not needed. The same call carries on after an interruption.
    """
    from shards.combine import combiner

    checked = validated(CombineSettings, settings)
    folders = _as_paths(sets)
    if not folders:
        raise InputError("Give at least one shard set.")
    changes = combiner.Changes(
        corrections=[Path(path) for path in checked.labels],
        drops=[Path(path) for path in checked.drop],
        class_map=read_class_map(Path(checked.class_map) if checked.class_map else None),
        main_label=checked.main_label,
        keep_labels=checked.keep_labels,
    )
    with _single_threaded_opencv():
        combiner.combine(folders, Path(checked.out), changes, workers=checked.workers or cores())
    return Shards(Path(checked.out))


def _as_paths(given: StrPath | Sequence[StrPath]) -> list[Path]:
    return [as_path(given)] if isinstance(given, str | os.PathLike) else [as_path(path) for path in given]


def _section[S: Settings](kind: type[S], settings: Mapping[str, Any]) -> S:
    return validated(kind, {name: value for name, value in settings.items() if name in kind.model_fields})


def _parse_part(text: str) -> tuple[int, int]:
    """The part's number from 0, and the count. Part N of N is part 0, so that both ways of counting work."""
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not int(match[2]) or int(match[1]) > int(match[2]):
        raise InputError(f"--part {text!r} is not like 3/8.")
    number, count = int(match[1]), int(match[2])
    return number % count, count


def _all_parts_are_done(out: Path, count: int) -> bool:
    return sum(part.done_record() is not None for part in Part.all_in(out)) == count


@shared_by_threads
@contextmanager
def _single_threaded_opencv() -> Iterator[None]:
    """There is a process for each core, and a fork would hang on any threads that OpenCV had started."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(threads)
