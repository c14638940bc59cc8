"""Drawing maps over faces, and laying pictures out as a labelled sheet."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

TILE, GAP, LINE, ACROSS = 176, 6, 22, 8


def picture(image: torch.Tensor) -> Image.Image:
    return Image.fromarray(image.float().round().byte().permute(1, 2, 0).cpu().numpy())


def overlay(image: torch.Tensor | None, heat: torch.Tensor) -> Image.Image:
    """Red is where the map is highest."""
    colours = cv2.applyColorMap((255 * heat.cpu().numpy()).astype(np.uint8), cv2.COLORMAP_TURBO)
    coloured = Image.fromarray(colours[..., ::-1])
    return coloured if image is None else Image.blend(picture(image).convert("L").convert("RGB"), coloured, 0.45)


def sheet(titles: Sequence[str], rows: Mapping[str, Sequence[Image.Image | None]]) -> Image.Image:
    """A column for each title, and a captioned row for each kind of picture. Many columns wrap."""
    font, across, pitch = ImageFont.load_default(15), min(ACROSS, len(titles)), TILE + GAP
    band = 2 * GAP + LINE + len(rows) * (LINE + TILE)
    page = Image.new("RGB", (max(2, across) * pitch - GAP, -(-len(titles) // across) * band), "white")
    write = ImageDraw.Draw(page).text
    for number, title in enumerate(titles):
        left, top = number % across * pitch, number // across * band
        while font.getlength(title) > TILE:
            title = "..." + title[4:]
        write((left, top), title, "black", font)
        for line, (caption, tiles) in enumerate(rows.items()):
            y = top + LINE + line * (LINE + TILE)
            if tile := tiles[number]:
                page.paste(tile.resize((TILE, TILE), Image.Resampling.BICUBIC), (left, y))
            if not left:
                write((0, y + TILE + 1), caption, "#5b6675", font)
    return page
