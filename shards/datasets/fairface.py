"""FairFace (Kärkkäinen and Joo), with its seven races also mapped to the VMER paper's four classes."""

from shards.datasets._base import ETHNICITY, GENDER, GENDERS, Entry, LabelFiles, ListedDataset, choice, split_in
from shards.format import LabelInfo
from shards.settings import BuildSettings
from shards.sources import clean_name
from shards.tables import Table, name_key, undate

RACES = {
    "Black": "African American",
    "East Asian": "East Asian",
    "Southeast Asian": "East Asian",
    "White": "Caucasian Latin",
    "Middle Eastern": "Caucasian Latin",
    "Latino_Hispanic": "Caucasian Latin",
    "Indian": "Asian Indian",
}
AGES = ["0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70"]


class Reader(ListedDataset):
    labels = {
        "ethnicity": ETHNICITY,
        "race": LabelInfo(classes=list(RACES)),
        "age_group": LabelInfo(classes=AGES, ordinal=True),
        "gender": GENDER,
    }
    face_ratios = {"224": 0.97}  # The 448 px release is framed more loosely.
    layout = "train/1.jpg, as in fairface_label_train.csv"

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        super().__init__(files, settings)
        races, ages = ({name_key(name): name for name in names} for names in (RACES, AGES))
        for path in files.find("fairface_label_*.csv"):
            table = Table(path, ["file", "age", "gender", "race"])
            for row in table:
                name = clean_name(row["file"])
                if not (split := split_in(name.lower())):
                    raise table.error(f"file is {row['file']!r}, and must be like train/1.jpg or val/1.jpg")
                if name_key(row["age"]) not in ages:
                    row["age"] = undate(row["age"], AGES[:3])
                race = choice(table, row, "race", races)
                labels = {
                    "ethnicity": race and RACES[race],
                    "race": race,
                    "age_group": choice(table, row, "age", ages),
                    "gender": choice(table, row, "gender", GENDERS),
                }
                self.add(name, Entry(split, labels))
