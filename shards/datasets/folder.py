"""`[split/]class/image`."""

from shards.datasets._base import Dataset, Entry, LabelFiles
from shards.errors import InputError
from shards.format import LabelInfo
from shards.settings import BuildSettings
from shards.sources import SPLIT, Member, title_of

ALSO_CLASSES = ("valid", "all", "dev")  # Where these hold images directly, they are classes rather than splits.


class Reader(Dataset):
    labels = {"class": LabelInfo()}
    layout = "[split/]class/image"

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        super().__init__(files, settings)
        self._layouts: dict[str, tuple[object, str]] = {}

    def describe(self, member: Member) -> list[Entry]:
        folders, wrapping = member.inner.split("/")[:-1], None
        if not isinstance(member.content, str) and len(folders) > 1 and not SPLIT.fullmatch(folders[0]):
            wrapping, *folders = folders
        usual = (
            number
            for number, name in enumerate(folders)
            if SPLIT.fullmatch(name) and (folders[number + 1 :] or name.lower() not in ALSO_CLASSES)
        )
        if (start := next(usual, None)) is None and SPLIT.fullmatch(title := title_of(member.root)):
            folders, start = [title, *folders], 0
        elif not folders and member.name != member.inner:  # Each class is a source of its own.
            folders = [title_of(member.root)]
        if start is not None:
            folders = folders[start:]
            if len(folders) > 2 and SPLIT.fullmatch(folders[1]):
                raise InputError(f"{member.name} lies in two splits. Give the folder {folders[0]} as the source.")
            if len(folders) == 1:
                return [Entry(folders[0].lower())]
        elif len(folders) not in (1, 2):
            return [Entry()]
        first, example = self._layouts.setdefault(member.root, (layout := (wrapping, len(folders) > 1), member.name))
        if layout != first:
            raise InputError(
                f"{example} and {member.name} do not fit one layout. It must be class/image or split/class/image "
                "throughout, and in an archive, splits with unusual names need one more folder around them."
            )
        split, name = folders[:2] if len(folders) > 1 else ("all", folders[0])
        return [Entry(split.lower(), {"class": name})]
