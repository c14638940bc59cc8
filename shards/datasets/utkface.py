"""UTKFace (Zhang, Song and Qi), whose labels are in its file names."""

import re

from shards.datasets._labels import AGE, ETHNICITY, GENDER
from shards.datasets._name_reader import Annotation, NameReader
from shards.format import LabelInfo
from shards.sources import Member

RACES = {"0": "White", "1": "Black", "2": "Asian", "3": "Indian", "4": "Others"}
ETHNICITIES = {"0": "Caucasian Latin", "1": "African American", "2": "East Asian", "3": "Asian Indian"}
GENDERS = {"0": "male", "1": "female"}

# Age, gender, race and a timestamp. A few names lack the gender or the race.
_NAME = re.compile(r"(?:^|/)(\d{1,3})_(\d?)_(?:(\d?)_)?\d{14,}[^/]*$")


class UtkFaceReader(NameReader):
    """Takes the labels from each file's name. UTKFace has no splits, but the user may have sorted it into some."""

    labels = {"ethnicity": ETHNICITY, "race": LabelInfo(classes=list(RACES.values())), "age": AGE, "gender": GENDER}
    layout = "<age>_<gender>_<race>_<timestamp>.jpg"

    def describe(self, member: Member) -> Annotation:
        split = self.split_of(member) or "all"
        match = _NAME.search(member.name)
        if not match:
            return Annotation(split)
        age, gender, race = match.groups()
        labels = {
            "ethnicity": ETHNICITIES.get(race),
            "race": RACES.get(race),
            "gender": GENDERS.get(gender),
            "age": str(int(age)),
        }
        return Annotation(split, labels)


READER = UtkFaceReader
