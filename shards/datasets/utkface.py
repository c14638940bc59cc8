"""UTKFace (Zhang, Song and Qi), whose labels are in its file names."""

import re

from shards.datasets._base import ETHNICITY, GENDER, Dataset, Entry
from shards.format import LabelInfo
from shards.sources import Member

RACES = {"0": "White", "1": "Black", "2": "Asian", "3": "Indian", "4": "Others"}
ETHNICITIES = {"0": "Caucasian Latin", "1": "African American", "2": "East Asian", "3": "Asian Indian"}
GENDERS = {"0": "male", "1": "female"}
_NAME = re.compile(r"(?:^|/)(\d{1,3})_(\d?)_(?:(\d?)_)?\d{14,}[^/]*$")


class Reader(Dataset):
    labels = {
        "ethnicity": ETHNICITY,
        "race": LabelInfo(classes=list(RACES.values())),
        "age": LabelInfo(ordinal=True),
        "gender": GENDER,
    }
    layout = "<age>_<gender>_<race>_<timestamp>.jpg"

    def describe(self, member: Member) -> list[Entry]:
        if not (name := _NAME.search(member.name)):
            return [Entry("all")]
        age, gender, race = name.groups()
        labels = {"ethnicity": ETHNICITIES.get(race), "race": RACES.get(race), "gender": GENDERS.get(gender)}
        return [Entry("all", {**labels, "age": str(int(age))})]
