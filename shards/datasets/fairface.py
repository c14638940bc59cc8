"""FairFace (Kärkkäinen and Joo), with its seven races also mapped to the VMER paper's four classes."""

from collections.abc import Mapping

from shards.datasets._label_files import LabelFiles
from shards.datasets._labels import ETHNICITY, GENDER, GENDER_OF_CELL
from shards.datasets._listed import ListedDatasetReader
from shards.datasets._parsing import choice, split_in
from shards.datasets._reader import Annotation
from shards.format import LabelInfo
from shards.settings import BuildSettings
from shards.sources import clean_name
from shards.tables import Table, name_key, undate

ETHNICITY_OF_RACE = {
    "Black": "African American",
    "East Asian": "East Asian",
    "Southeast Asian": "East Asian",
    "White": "Caucasian Latin",
    "Middle Eastern": "Caucasian Latin",
    "Latino_Hispanic": "Caucasian Latin",
    "Indian": "Asian Indian",
}
AGES = ["0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70"]
_AGES_LIKE_DATES = AGES[:3]  # A spreadsheet may have turned these into dates.
_AGE_OF_CELL = {name_key(age): age for age in AGES}
_RACE_OF_CELL = {name_key(race): race for race in ETHNICITY_OF_RACE}


class FairFaceReader(ListedDatasetReader):
    """Reads FairFace's two label files, in which each image's folder is its split."""

    labels = {
        "ethnicity": ETHNICITY,
        "race": LabelInfo(classes=list(ETHNICITY_OF_RACE)),
        "age_group": LabelInfo(classes=AGES, ordinal=True),
        "gender": GENDER,
    }
    face_ratios = {"224": 0.97}  # The 448 px release is framed more loosely.
    layout = "train/1.jpg, as in fairface_label_train.csv"

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        super().__init__(files, settings)
        for path in files.find("fairface_label_*.csv"):
            table = Table(path, ["file", "age", "gender", "race"])
            for row in table:
                name = clean_name(row["file"])
                split = split_in(name.lower())
                if not split:
                    raise table.error(f"file is {row['file']!r}, and must be like train/1.jpg or val/1.jpg")
                if name_key(row["age"]) not in _AGE_OF_CELL:
                    row["age"] = undate(row["age"], _AGES_LIKE_DATES)
                self.add(name, Annotation(split, _labels_in(table, row)))


def _labels_in(table: Table, row: Mapping[str, str]) -> dict[str, str | None]:
    race = choice(table, row, "race", _RACE_OF_CELL)
    return {
        "ethnicity": ETHNICITY_OF_RACE[race] if race else None,
        "race": race,
        "age_group": choice(table, row, "age", _AGE_OF_CELL),
        "gender": choice(table, row, "gender", GENDER_OF_CELL),
    }


READER = FairFaceReader
