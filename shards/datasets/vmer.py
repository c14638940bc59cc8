"""VMER (Greco et al.): VGGFace2's images, with a perceived ethnicity for each identity."""

from shards.datasets import vggface2
from shards.datasets._base import ETHNICITY, GENDER, Entry, LabelFiles
from shards.errors import InputError
from shards.settings import BuildSettings
from shards.subjects import read_subjects

CODES = dict(zip("1234", ETHNICITY.classes, strict=True))


class Reader(vggface2.Reader):
    labels = {"ethnicity": ETHNICITY, "gender": GENDER}
    needs_meta = False

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        super().__init__(files, settings)
        for path in files.find("final*.xml", "*.xml"):
            split = next((name for name in ("train", "test") if name in path.name.lower()), None)
            for identity, code in read_subjects(path, CODES).items():
                person = self.people.get(identity, Entry(split, {}, identity))
                if person.labels.get("ethnicity", CODES[code]) != CODES[code]:
                    raise InputError(f"{path} gives {identity} another ethnicity than an earlier label file does.")
                self.people[identity] = person._replace(labels={"ethnicity": CODES[code], **person.labels})
