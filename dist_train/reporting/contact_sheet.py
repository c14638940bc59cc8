"""A picture of a shard set: crops of each split and class, each above one of its augmented versions."""

from pathlib import Path

import numpy as np
from PIL import Image

from dist_train.data.augment.draws import Draws
from dist_train.data.augment.operations import PRESETS
from dist_train.data.batches import Request
from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows
from dist_train.data.labels import UNKNOWN
from dist_train.data.prefetch import Prefetcher
from dist_train.data.randomness import permutation
from dist_train.fonts import draw_text
from shards.common import owned
from shards.errors import InputError

SIZE, TITLE_HEIGHT = 96, 24  # pixels
FONT_SIZE = 15
BAND_HEIGHT = TITLE_HEIGHT + 2 * SIZE
COLUMNS, MAX_BANDS = 12, 40
LEFT_TO_RIGHT = "\N{LEFT-TO-RIGHT MARK}"  # It keeps the count from joining a name that is written from the right.


def write_contact_sheet(folder: Path, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--contact-sheet must name a .png or .jpg file, not {path}.")
    owned.require_free(path)
    faces = FaceSet.at(folder)
    bands = _bands(faces)
    all_rows = np.sort(np.concatenate(list(bands.values())))
    prefetcher = Prefetcher(faces.index, faces.store, all_rows, image_size=SIZE, batch_size=COLUMNS, workers=1)
    sheet = Image.new("RGB", (COLUMNS * SIZE, len(bands) * BAND_HEIGHT), "white")
    for number, (title, rows) in enumerate(bands.items()):
        top = number * BAND_HEIGHT
        draw_text(sheet, (4, top + 3), title, "black", FONT_SIZE)
        plain = Request(rows)
        augmented = Request(rows, PRESETS["vmer"], Draws.at(0, number, np.arange(len(rows))))
        for line, batch in enumerate(prefetcher.batches([plain, augmented])):
            side_by_side = batch.images.permute(2, 0, 3, 1).reshape(SIZE, -1, 3).numpy()
            sheet.paste(Image.fromarray(side_by_side), (0, top + TITLE_HEIGHT + line * SIZE))
    with owned.writing(path) as temporary:
        sheet.save(temporary, Image.registered_extensions()[path.suffix.lower()])


def _bands(faces: FaceSet) -> dict[str, Rows]:
    """A few random rows of each split and class, by a title."""
    label = faces.label()
    splits = faces.data.splits
    bands = {}
    for split in splits:
        rows = faces.index.rows_in([split])
        codes = label.codes[rows]
        for code in np.unique(codes)[: max(1, MAX_BANDS // len(splits))]:
            members = rows[codes == code]
            name = "unknown" if code == UNKNOWN else label.classes[code]
            title = f"{split}: {name}{LEFT_TO_RIGHT} ({len(members):,}), plain and augmented"
            bands[title] = np.sort(members[permutation(0, len(members))[:COLUMNS]])
    return bands
