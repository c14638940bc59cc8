"""A picture of a shard set: crops of each split and class, each above one of its augmented versions."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from dist_train.data.augment import AUGMENTATIONS, draw
from dist_train.data.index import FaceIndex
from dist_train.data.prefetch import Prefetcher, Request
from dist_train.data.randomness import permutation
from dist_train.data.storage.reader import open_shards
from shards.common import owned
from shards.errors import InputError

SIZE, COLUMNS, TITLE, MAX_GROUPS = 96, 12, 24, 40


def write_contact_sheet(folder: Path, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--contact-sheet must name a .png or .jpg file, not {path}.")
    owned.require_free(path)
    data, store = open_shards(folder)
    index = FaceIndex(data, None)
    groups = {}
    for split in index.data.splits:
        rows = index.rows_in([split])
        for code in np.unique(index.codes[rows])[: max(1, MAX_GROUPS // len(index.data.splits))]:
            members = rows[index.codes[rows] == code]
            title = (
                f"{split}: {index.classes[code] if code >= 0 else 'unknown'} ({len(members):,}), plain and augmented"
            )
            groups[title] = np.sort(members[permutation(0, len(members))[:COLUMNS]])
    shown = np.sort(np.concatenate(list(groups.values())))
    feed = Prefetcher(
        index, store, shown, image_size=SIZE, batch_size=COLUMNS, loader="cpu", device=torch.device("cpu"), workers=1
    )
    sheet = Image.new("RGB", (COLUMNS * SIZE, len(groups) * (TITLE + 2 * SIZE)), "white")
    for number, (title, rows) in enumerate(groups.items()):
        top = number * (TITLE + 2 * SIZE)
        ImageDraw.Draw(sheet).text((4, top + 4), title, "black", ImageFont.load_default(15))
        requests = Request(rows), Request(rows, AUGMENTATIONS["vmer"], draw(0, number, len(rows)))
        for line, batch in enumerate(feed.batches(requests)):
            strip = batch.images.permute(2, 0, 3, 1).reshape(SIZE, -1, 3).numpy()
            sheet.paste(Image.fromarray(strip), (0, top + TITLE + line * SIZE))
    with owned.writing(path) as temporary:
        sheet.save(temporary, Image.registered_extensions()[path.suffix.lower()])
