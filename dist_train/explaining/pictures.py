"""Drawing maps over faces, and laying pictures out as a labelled sheet."""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
import torch
from PIL import Image

from dist_train.fonts import draw_text, readable, text_width

TILE_SIDE = 176  # pixels
GAP = 6  # pixels
LINE_HEIGHT = 22  # pixels
FONT_SIZE = 14
MAX_COLUMNS = 8
CAPTION_COLOUR = "#5b6675"
MAP_OPACITY = 0.45


def picture(image: torch.Tensor) -> Image.Image:
    """Convert a 3×H×W tensor of RGB values from 0 to 255."""
    return Image.fromarray(image.float().round().byte().permute(1, 2, 0).cpu().numpy())


def overlay(image: torch.Tensor | None, heat: torch.Tensor) -> Image.Image:
    """Draw a map of values from 0 to 1, red where it is highest, over a grey copy of `image` if there is one."""
    levels = (255 * heat.cpu().numpy()).astype(np.uint8)
    bgr = cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)
    coloured = Image.fromarray(bgr[..., ::-1])
    if image is None:
        return coloured
    grey = picture(image).convert("L").convert("RGB")
    return Image.blend(grey, coloured, MAP_OPACITY)


def sheet(titles: Sequence[str], rows: Mapping[str, Sequence[Image.Image | None]]) -> Image.Image:
    """Lay pictures out with a column for each title, and a captioned row for each kind of picture.

    Columns beyond `MAX_COLUMNS` wrap into further bands below.
    """
    columns = min(MAX_COLUMNS, len(titles))
    bands = math.ceil(len(titles) / columns)
    column_width = TILE_SIDE + GAP
    row_height = TILE_SIDE + LINE_HEIGHT
    band_height = 2 * GAP + LINE_HEIGHT + len(rows) * row_height
    page_width = max(2, columns) * column_width - GAP  # A caption may be wider than one column.
    page = Image.new("RGB", (page_width, bands * band_height), "white")

    for index, title in enumerate(titles):
        band, column = divmod(index, columns)
        left = column * column_width
        band_top = band * band_height
        draw_text(page, (left, band_top), _shorten_to_tile(title), "black", FONT_SIZE)
        for row, (caption, tiles) in enumerate(rows.items()):
            top = band_top + LINE_HEIGHT + row * row_height
            if tile := tiles[index]:
                page.paste(tile.resize((TILE_SIDE, TILE_SIDE), Image.Resampling.BICUBIC), (left, top))
            if column == 0:
                draw_text(page, (0, top + TILE_SIDE + 1), caption, CAPTION_COLOUR, FONT_SIZE)
    return page


def _shorten_to_tile(title: str) -> str:
    """Replace the start of a title with dots, a character at a time, until it is no wider than a tile."""
    title = readable(title)
    while text_width(title, FONT_SIZE) > TILE_SIDE:
        title = "..." + title[4:]
    return title
