"""`[split/]class/image`."""

from shards.datasets._base import Dataset, Entry, LabelFiles
from shards.errors import InputError
from shards.format import Label
from shards.settings import BuildSettings
from shards.sources import SPLIT, Member


class Reader(Dataset):
    labels = {"class": Label()}
    layout = "[split/]class/image"

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        super().__init__(files, settings)
        self._tops: dict[str, tuple[str, bool]] = {}

    def describe(self, member: Member) -> list[Entry]:
        folders = member.name.split("/")[:-1]
        start = next((number for number, name in enumerate(folders) if SPLIT.fullmatch(name)), None)
        if not isinstance(member.content, str) and len(folders) > 1:
            self._check_wrapper(member.root, folders[0], wraps=start is None)
            folders = folders[1:] if start is None else folders
        if start is not None:
            split, name, *_ = *folders[start:], None
            return [Entry(split and split.lower(), {"class": name})]
        if len(folders) not in (1, 2):
            return [Entry()]
        return [Entry(folders[0].lower() if len(folders) == 2 else "all", {"class": folders[-1]})]

    def _check_wrapper(self, archive: str, top: str, *, wraps: bool) -> None:
        """An archive's top folder is taken for its wrapping, unless it has a split's usual name. It must be alone."""
        first, first_wraps = self._tops.setdefault(archive, (top, wraps))
        if top != first and (wraps or first_wraps):
            raise InputError(f"Are {first} and {top} in {archive} splits? If so, pack them inside one more folder.")
