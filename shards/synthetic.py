"""Drawn faces, for the demo and the tests. They are cartoons of nobody."""

from pathlib import Path

import cv2
import numpy as np

from shards.common import owned
from shards.faces.crop import Box
from shards.faces.photo import Pixels

ACCESSORIES = {"none": 0.6, "glasses": 0.2, "hat": 0.12, "mask": 0.08}
SIZE = 160


def draw_face(person: int, accessory: str, random: np.random.Generator) -> tuple[Pixels, Box]:
    """A BGR photo of `person`, whose build and colouring stay the same from photo to photo, and the face's box."""
    looks = np.random.default_rng(person)

    def colour(source: np.random.Generator, low: int = 0, high: int = 256) -> list[int]:
        return [int(value) for value in source.integers(low, high, 3)]

    skin = (np.array([150, 185, 235]) * looks.uniform(0.4, 1.05) + looks.uniform(-8, 8, 3)).tolist()
    hair, width, eyes = colour(looks, 10, 110), looks.uniform(0.72, 0.9), looks.uniform(0.3, 0.42)
    radius = random.uniform(30, 46)
    cx, cy = SIZE / 2 + random.uniform(-14, 14, 2)
    image = cv2.resize(random.integers(40, 230, (3, 3, 3), np.uint8), (SIZE, SIZE))

    def at(x: float, y: float) -> tuple[int, int]:
        return round(cx + x * radius), round(cy + y * radius)

    def oval(
        x: float, y: float, w: float, h: float, fill: list[int], arc: tuple[int, int] = (0, 360), line: int = -1
    ) -> None:
        cv2.ellipse(image, at(x, y), (round(w * radius), round(h * radius)), 0, *arc, fill, line, cv2.LINE_AA)

    oval(0, 1.9, 1.3, 0.9, colour(random))
    oval(0, -0.15, width + 0.12, looks.uniform(0.95, 1.15), hair)
    oval(0, 0, width, 1, skin)
    for side in (-eyes, eyes):
        oval(side, -0.2, 0.16, 0.1, [245] * 3)
        oval(side, -0.2, 0.07, 0.08, hair)
        oval(side, -0.36, 0.18, 0.07, hair, (200, 340), 2)
    oval(0, 0.15, 0.1, 0.09, [round(0.7 * value) for value in skin], (0, 180), 2)
    oval(0, 0.45, 0.3, random.uniform(0.02, 0.2), [70, 60, 160], (0, 180), 2)
    if accessory == "glasses":
        frame = colour(random, 0, 60)
        for side in (-eyes, eyes):
            oval(side, -0.2, 0.29, 0.23, frame, line=3)
    elif accessory == "hat":
        felt = colour(random)
        oval(0, -0.65, width + 0.05, 0.7, felt, (180, 360))
        oval(0, -0.65, width + 0.45, 0.12, [value // 2 for value in felt])
    elif accessory == "mask":
        oval(0, 0.48, 0.8 * width, 0.42, colour(random, 120))
    turn = cv2.getRotationMatrix2D((cx, cy), random.uniform(-12, 12), 1)
    image = cv2.warpAffine(image, turn, (SIZE, SIZE), borderMode=cv2.BORDER_REPLICATE)
    return image, Box(*at(-width, -1), round(2 * width * radius), round(2 * radius))


def write_dataset(folder: Path, people: int, photos_each: int) -> None:
    """Photos and a `labels.csv` for `--format csv`, with identities, boxes and a skewed `accessory` label."""
    random = np.random.default_rng(0)
    rows, photos = [], {}
    for person in range(people):
        for number, accessory in enumerate(random.choice(list(ACCESSORIES), photos_each, p=list(ACCESSORIES.values()))):
            image, box = draw_face(person, accessory, random)
            name = f"person{person:04}/{number}.jpg"
            photos[folder / name] = cv2.imencode(".jpg", image)[1].tobytes()
            rows.append([name, f"person{person:04}", *box, accessory])
    lines = (",".join(map(str, row)) + "\r\n" for row in [["file", "identity", *"xywh", "accessory"], *rows])
    owned.write_unchanging({**photos, folder / "labels.csv": "".join(lines).encode()})
