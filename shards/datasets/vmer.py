"""VMER (Greco et al.): VGGFace2's images, with a perceived ethnicity for each identity."""

from pathlib import Path

from shards.datasets._labels import ETHNICITY, GENDER
from shards.datasets._name_reader import Annotation
from shards.datasets.vggface2 import VggFace2Reader
from shards.errors import InputError
from shards.subjects import read_subjects

ETHNICITY_OF_CODE = dict(zip("1234", ETHNICITY.classes, strict=True))


class VmerReader(VggFace2Reader):
    """Adds the ethnicity in VMER's XML files to whatever VGGFace2 says about each identity."""

    labels = {"ethnicity": ETHNICITY, "gender": GENDER}
    needs_meta = False

    def read_label_files(self) -> None:
        super().read_label_files()
        for path in self.files.find("final*.xml", "*.xml"):
            self._read_ethnicities(path)

    def _read_ethnicities(self, path: Path) -> None:
        split = next((name for name in ("train", "test") if name in path.name.lower()), None)
        for identity, code in read_subjects(path, ETHNICITY_OF_CODE).items():
            ethnicity = ETHNICITY_OF_CODE[code]
            person = self.people.get(identity, Annotation(split, identity=identity))
            if person.labels.get("ethnicity", ethnicity) != ethnicity:
                raise InputError(f"{path} gives {identity} another ethnicity than an earlier label file does.")
            self.people[identity] = person._replace(labels={"ethnicity": ethnicity, **person.labels})


READER = VmerReader
