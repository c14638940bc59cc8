"""`[split/]class/image`."""

import os

from shards.datasets._base import Dataset, Entry
from shards.format import Label
from shards.sources import ARCHIVE, SPLIT, Member


class Reader(Dataset):
    labels = {"class": Label()}
    layout = "[split/]class/image"

    def describe(self, member: Member) -> list[Entry]:
        folders = member.name.split("/")[:-1]
        split = next((number for number, name in enumerate(folders) if SPLIT.fullmatch(name)), None)
        if split is not None:
            folders = folders[split : split + 2]
        elif len(folders) > 1 and folders[0] == ARCHIVE.sub("", os.path.basename(member.root)):
            del folders[0]  # The folder that an archive wraps around its content.
        if split is not None and len(folders) == 1:
            return [Entry(folders[0].lower())]
        if len(folders) not in (1, 2):
            return [Entry()]
        return [Entry(folders[0].lower() if len(folders) == 2 else "all", {"class": folders[-1]})]
