"""Images in a folder for each class, perhaps inside a folder for each split: `[split/]class/image`."""

from functools import cached_property
from typing import NamedTuple

from shards.datasets._name_reader import Annotation, NameReader
from shards.errors import InputError
from shards.format import LabelInfo
from shards.sources import SPLIT, Member, title_of

ALSO_CLASSES = ("valid", "all", "dev")  # Where these hold images directly, they are classes rather than splits.


class _Layout(NamedTuple):
    """How a source is arranged. All of its labelled images must agree on this."""

    wrapper: str | None  # The folder that an archive has around everything.
    has_splits: bool


class FolderReader(NameReader):
    """Takes each image's split and class from the names of the folders that hold it."""

    labels = {"class": LabelInfo()}
    layout = "[split/]class/image"

    @cached_property
    def _layout_of_source(self) -> dict[str, tuple[_Layout, str]]:
        """Each with the first image that showed it."""
        return {}

    def describe(self, member: Member) -> Annotation:
        wrapper, folders = _unwrapped_folders(member)
        split, class_name = _split_and_class(member, folders)
        if class_name is None:
            return Annotation(split)
        self._require_one_layout(member, _Layout(wrapper, has_splits=split is not None))
        return Annotation("all" if split is None else split, {"class": class_name})

    def _require_one_layout(self, member: Member, layout: _Layout) -> None:
        first_layout, example = self._layout_of_source.setdefault(member.root, (layout, member.name))
        if layout != first_layout:
            raise InputError(
                f"{example} and {member.name} do not fit one layout. It must be class/image or split/class/image "
                "throughout, and in an archive, splits with unusual names need one more folder around them."
            )


def _unwrapped_folders(member: Member) -> tuple[str | None, list[str]]:
    """Return the folder that an archive has around everything, if any, and the folders below it that hold the image."""
    folders = member.inner.split("/")[:-1]
    is_in_archive = not isinstance(member.content, str)
    if is_in_archive and len(folders) > 1 and not SPLIT.fullmatch(folders[0]):
        return folders[0], folders[1:]
    return None, folders


def _split_and_class(member: Member, folders: list[str]) -> tuple[str | None, str | None]:
    """Return the split and the class that an image's folders give. Either is None if they give none."""
    split_position = _position_of_split(folders)
    if split_position is not None:
        split = folders[split_position]
        return split.lower(), _class_below(split, folders[split_position + 1 :], member)
    title = title_of(member.root)
    if SPLIT.fullmatch(title):  # Each split is a source of its own.
        return title.lower(), _class_below(title, folders, member)
    match folders:
        case [] if member.name != member.inner:  # Each class is a source of its own.
            return None, title
        case [class_name]:
            return None, class_name
        case [unusual_split, class_name]:
            return unusual_split.lower(), class_name
        case _:
            return None, None


def _position_of_split(folders: list[str]) -> int | None:
    """Find the first folder that has one of the usual names for a split."""
    for position, name in enumerate(folders):
        if SPLIT.fullmatch(name):
            holds_the_image = position == len(folders) - 1
            if not (holds_the_image and name.lower() in ALSO_CLASSES):
                return position
    return None


def _class_below(split: str, folders: list[str], member: Member) -> str | None:
    """The class is the first of the `folders` below a split. Deeper ones, such as one for each person, do not count."""
    if len(folders) > 1 and SPLIT.fullmatch(folders[0]):
        raise InputError(f"{member.name} lies in two splits. Give the folder {split} as the source.")
    return folders[0] if folders else None


READER = FolderReader
