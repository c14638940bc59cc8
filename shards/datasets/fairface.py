"""FairFace (Kärkkäinen and Joo), with its seven races also mapped to the VMER paper's four classes."""

from shards.datasets._labels import ETHNICITY, GENDER, GENDER_OF_CELL, choice
from shards.datasets._reader import DatasetReader
from shards.format import LabelInfo
from shards.labels.ages import FAIRFACE_RANGES
from shards.labels.annotations import Annotations
from shards.tables import name_key, undate
from shards.tables.table import Table

ETHNICITY_OF_RACE = {
    "Black": "African American",
    "East Asian": "East Asian",
    "Southeast Asian": "East Asian",
    "White": "Caucasian Latin",
    "Middle Eastern": "Caucasian Latin",
    "Latino_Hispanic": "Caucasian Latin",
    "Indian": "Asian Indian",
}
AGES = [*FAIRFACE_RANGES[:-1], "more than 70"]  # Its label files write out what its script calls `70+`.

_AGES_LIKE_DATES = AGES[:3]  # A spreadsheet may have turned these into dates.
_AGE_OF_CELL = {name_key(age): age for age in AGES} | {"70+": AGES[-1]}
_RACE_OF_CELL = {name_key(race): race for race in ETHNICITY_OF_RACE}


class FairFaceReader(DatasetReader):
    """Reads FairFace's two label files, in which each image's folder is its split."""

    labels = {
        "ethnicity": ETHNICITY,
        "race": LabelInfo(classes=list(ETHNICITY_OF_RACE)),
        "age_group": LabelInfo(classes=AGES, ordinal=True),
        "gender": GENDER,
    }
    face_ratios = {"224": 0.97}  # The 448 px release is framed more loosely.
    layout = "train/1.jpg, as in fairface_label_train.csv"

    def read_tables(self) -> list[Annotations]:
        return list(map(self._read, self.files.tables("fairface_label_*", ["age", "gender", "race"], self.catalog)))

    def _read(self, table: Table) -> Annotations:
        race = choice(table, "race", _RACE_OF_CELL)
        ages = table["age"].mapped(lambda age: age if name_key(age) in _AGE_OF_CELL else undate(age, _AGES_LIKE_DATES))
        labels = {
            "ethnicity": race.mapped(ETHNICITY_OF_RACE),
            "race": race,
            "age_group": choice(table, "age", _AGE_OF_CELL, ages),
            "gender": choice(table, "gender", GENDER_OF_CELL),
        }
        annotations = Annotations.of_files(table, self.choices)
        annotations.labels = labels
        annotations.descriptions["age"] = "read as age_group"
        return annotations


READER = FairFaceReader
