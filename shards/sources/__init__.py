"""Listing the files of folders and archives, in a fixed order and without unpacking anything."""

from shards.sources.archives import DamagedArchive
from shards.sources.member import MAX_FILE_BYTES, TOO_LARGE, Member, stamp_of, vanished
from shards.sources.names import ARCHIVE, SPLIT, clean_name, title_of
from shards.sources.walk import Sources, members

__all__ = [
    "ARCHIVE",
    "MAX_FILE_BYTES",
    "SPLIT",
    "TOO_LARGE",
    "DamagedArchive",
    "Member",
    "Sources",
    "clean_name",
    "members",
    "stamp_of",
    "title_of",
    "vanished",
]
