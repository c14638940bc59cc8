"""Labels that several datasets have, defined once so that a model of one dataset can be scored on another."""

from shards.format import LabelInfo

ETHNICITY = LabelInfo(classes=["African American", "East Asian", "Caucasian Latin", "Asian Indian"])
GENDER = LabelInfo(classes=["female", "male"])
GENDER_OF_CELL = {"f": "female", "female": "female", "m": "male", "male": "male", "u": None}
