"""An experiment's data: where each dataset is, what must first be built, and how it differs from the published one."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from dist_train.data.faces import FaceSet
from dist_train.data.storage.remote import is_url
from dist_train.experiments.definition import Dataset, SplitList, Study, named_values
from shards.common.downloads import Download, NotFetched
from shards.common.progress import log
from shards.errors import InputError, as_flag, without_secrets
from shards.format import MANIFEST, WORK


class Unbuilt(NamedTuple):
    """A dataset as it was downloaded, and all that building it takes."""

    source: Path
    settings: dict[str, object]  # Those of `shards build`, less --out.


def locate(given: list[str], studies: Mapping[str, Study]) -> dict[str, str]:
    """Where each dataset is that the studies name. That of a study which names none is called `data`."""
    mentioned = []
    for study in studies.values():
        mentioned += [*study.grid.get("data", [study.settings.get("data")]), *study.score_on]
    needed = list(dict.fromkeys(str(name) for name in mentioned if name))
    is_lone_folder = len(given) == 1 and len(needed) <= 1 and not re.match(r"[\w -]+=", given[0])
    locations = {next(iter(needed), "data"): given[0]} if is_lone_folder else named_values("--data", given)

    if None in mentioned and len(locations) > 1:
        raise InputError(f"Say which of {', '.join(locations)} to train on: put `data` under `settings` or `grid`.")
    missing = [f"{name}=DIR" for name in needed if name not in locations]
    if missing:
        raise InputError(f"Add --data {' '.join(missing)}, or leave tables out with --studies.")
    if any(location != without_secrets(location) for location in locations.values()):
        raise InputError("An experiment writes --data down for its runs, so give the password through the environment.")
    return {
        name: location if is_url(location) else os.path.abspath(location)
        for name, location in locations.items()
        if not needed or name in needed
    }


def unbuilt(locations: Mapping[str, str], datasets: Mapping[str, Dataset], labels: list[str]) -> dict[str, Unbuilt]:
    """Those of the `locations` that are no shard sets, and that the experiment knows how to build."""
    sources = {
        name: Path(location)
        for name, location in locations.items()
        if name in datasets and not is_url(location) and not _is_shard_set(Path(location))
    }
    if labels and len(sources) != 1:
        raise InputError("--labels goes with one dataset as it was downloaded. A shard set has its labels already.")
    return {
        name: Unbuilt(source, datasets[name].build | {"labels": labels or _split_lists(datasets[name], source)})
        for name, source in sources.items()
    }


def _is_shard_set(path: Path) -> bool:
    """An unfinished one counts."""
    return (path / MANIFEST).exists() or (path / WORK).exists()


def _split_lists(dataset: Dataset, source: Path) -> list[str]:
    if not source.exists():
        raise InputError(f"--data {source} does not exist.")
    return [str(_find(split_list, source)) for split_list in dataset.split_lists]


def _find(split_list: SplitList, source: Path) -> Path:
    """The user's copy, in or beside the dataset, comes before a download."""
    download = Download("", split_list.url, split_list.sha256)
    for folder in (source, source.parent):
        for pattern in (download.name, f"*/{download.name}"):
            if path := min(folder.glob(pattern), default=None):
                log.info(f"Taking the split from {path}.")
                return path
    try:
        return download.path()
    except NotFetched:
        raise InputError(
            f"The published split is in {download.url}, which could not be downloaded. Save it in or beside {source}, "
            "or name the lists of all splits with --labels."
        ) from None


def differences(name: str, dataset: Dataset, faces: FaceSet) -> Iterator[str]:
    """How a shard set departs from the published dataset. One that lacks a split of the protocol is refused."""
    sizes = faces.data.splits
    for split, published in dataset.sizes.items():
        if split not in sizes:
            raise InputError(
                f"The published protocol needs the splits {', '.join(dataset.sizes)}, and {faces.name} has "
                f"{', '.join(sizes)}. Give the dataset as it was downloaded, with its label files."
            )
        if sizes[split] != published:
            yield f"The `{split}` split of `{name}` has {sizes[split]:,} images here, and {published:,} as published."
    built_with = faces.manifest.settings
    for setting, value in dataset.build.items():
        if setting != "format" and built_with.get(setting) != value:
            yield f"`{name}` was built with {as_flag(setting)} {built_with.get(setting)}, in place of {value}."
