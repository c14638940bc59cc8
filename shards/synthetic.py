"""Drawn faces, for the demo, the tutorial and the tests. They are cartoons of nobody."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from shards.common import owned
from shards.faces.crop import Box
from shards.faces.photo import Pixels
from shards.tables import csv_bytes

ACCESSORIES = {"none": 0.6, "glasses": 0.2, "hat": 0.12, "mask": 0.08}  # Each with its share of the photos.
SIZE = 160
SAMPLE_SIZE = 96
DIM_SHARE = {"train": 0.005, "test": 0.3}  # Of the sample photos.

Colour = Sequence[float]  # Blue, green and red.
_EYE_WHITE = [245, 245, 245]
_LIP_RED = [70, 60, 160]
_UPPER_HALF = (180, 360)  # An arc, in degrees clockwise from the right.
_LOWER_HALF = (0, 180)


class _Looks(NamedTuple):
    """What stays the same in all of a person's photos. Lengths are shares of half the face's height."""

    skin: Colour
    hair: Colour
    half_width: float
    eye_offset: float
    hair_height: float


@dataclass
class _Canvas:
    """An image that is drawn on in the face's own coordinates: from its centre, in units of half its height."""

    image: Pixels
    centre_x: float
    centre_y: float
    unit: float  # pixels

    def pixel_at(self, x: float, y: float) -> tuple[int, int]:
        return round(self.centre_x + x * self.unit), round(self.centre_y + y * self.unit)

    def oval(
        self,
        centre: tuple[float, float],
        radii: tuple[float, float],
        colour: Colour,
        arc: tuple[int, int] = (0, 360),
        thickness: int = cv2.FILLED,
    ) -> None:
        axes = round(radii[0] * self.unit), round(radii[1] * self.unit)
        cv2.ellipse(self.image, self.pixel_at(*centre), axes, 0, *arc, colour, thickness, cv2.LINE_AA)


def write_dataset(folder: Path, people: int, photos_each: int) -> None:
    """Write photos and a `labels.csv` for `--format csv`, with identities, boxes and a skewed `accessory` label."""
    random = np.random.default_rng(0)
    contents = {}
    rows = []
    for person in range(people):
        identity = f"person{person:04}"
        accessories = random.choice(list(ACCESSORIES), photos_each, p=list(ACCESSORIES.values()))
        for number, accessory in enumerate(accessories.tolist()):
            image, box = draw_face(person, accessory, random)
            name = f"{identity}/{number}.jpg"
            _, jpeg = cv2.imencode(".jpg", image)
            contents[folder / name] = jpeg.tobytes()
            rows.append([name, identity, *box, accessory])
    contents[folder / "labels.csv"] = csv_bytes(["file", "identity", "x", "y", "w", "h", "accessory"], rows)
    owned.write_unchanging(contents)


def write_sample_photos(folder: Path, people: int = 600, photos_each: int = 5) -> int:
    """Write the tutorial's photos and their `labels.csv`, and return their number.

    They are cropped to the face. A few are taken in dim `light`, which gives an audit something to find.
    """
    random = np.random.default_rng(0)
    contents = {}
    rows = []
    for person in range(people):
        split = "test" if person % 3 == 2 else "train"
        for number in range(photos_each):
            accessory = str(random.choice(list(ACCESSORIES), p=list(ACCESSORIES.values())))
            is_dim = random.random() < DIM_SHARE[split]
            image = _cropped_to_face(*draw_face(person, accessory, random))
            name = f"person{person:03}/{number}.jpg"
            _, jpeg = cv2.imencode(".jpg", _dimmed(image, random) if is_dim else image)
            contents[folder / name] = jpeg.tobytes()
            rows.append([name, f"person{person:03}", split, accessory, "dim" if is_dim else "bright"])
    contents[folder / "labels.csv"] = csv_bytes(["file", "person", "split", "accessory", "light"], rows)
    owned.write_unchanging(contents)
    return len(rows)


def _cropped_to_face(image: Pixels, face: Box) -> Pixels:
    side = round(1.4 * face.h)
    crop = cv2.getRectSubPix(image, (side, side), (face.x + face.w / 2, face.y + face.h / 2))
    resized: Pixels = cv2.resize(crop, (SAMPLE_SIZE, SAMPLE_SIZE), interpolation=cv2.INTER_AREA)
    return resized


def _dimmed(image: Pixels, random: np.random.Generator) -> Pixels:
    """As a camera sees it in poor light: dark and grainy."""
    dimmed: Pixels = (0.35 * image + random.normal(0, 14, image.shape)).clip(0, 255).astype(np.uint8)
    return dimmed


def draw_face(person: int, accessory: str, random: np.random.Generator) -> tuple[Pixels, Box]:
    """Return a BGR photo of `person`, whose build and colouring are the same in every photo, and the face's box."""
    looks = _looks_of(person)
    unit = random.uniform(30, 46)
    centre_x, centre_y = SIZE / 2 + random.uniform(-14, 14, 2)
    background = cv2.resize(random.integers(40, 230, (3, 3, 3), np.uint8), (SIZE, SIZE))
    canvas = _Canvas(background, centre_x, centre_y, unit)
    _draw_person(canvas, looks, random)
    _draw_accessory(canvas, looks, accessory, random)
    tilt = cv2.getRotationMatrix2D((centre_x, centre_y), random.uniform(-12, 12), 1)
    image = cv2.warpAffine(canvas.image, tilt, (SIZE, SIZE), borderMode=cv2.BORDER_REPLICATE)
    left, top = canvas.pixel_at(-looks.half_width, -1)
    return image, Box(left, top, round(2 * looks.half_width * unit), round(2 * unit))


def _looks_of(person: int) -> _Looks:
    random = np.random.default_rng(person)
    skin = np.array([150, 185, 235]) * random.uniform(0.4, 1.05) + random.uniform(-8, 8, 3)
    return _Looks(
        skin=skin.tolist(),
        hair=_random_colour(random, 10, 110),
        half_width=random.uniform(0.72, 0.9),
        eye_offset=random.uniform(0.3, 0.42),
        hair_height=random.uniform(0.95, 1.15),
    )


def _random_colour(random: np.random.Generator, low: int = 0, high: int = 256) -> Colour:
    return [int(value) for value in random.integers(low, high, 3)]


def _draw_person(canvas: _Canvas, looks: _Looks, random: np.random.Generator) -> None:
    canvas.oval((0, 1.9), (1.3, 0.9), _random_colour(random))  # shoulders
    canvas.oval((0, -0.15), (looks.half_width + 0.12, looks.hair_height), looks.hair)
    canvas.oval((0, 0), (looks.half_width, 1), looks.skin)
    for x in (-looks.eye_offset, looks.eye_offset):
        canvas.oval((x, -0.2), (0.16, 0.1), _EYE_WHITE)
        canvas.oval((x, -0.2), (0.07, 0.08), looks.hair)  # iris
        canvas.oval((x, -0.36), (0.18, 0.07), looks.hair, arc=(200, 340), thickness=2)  # brow
    shadow = [round(0.7 * value) for value in looks.skin]
    canvas.oval((0, 0.15), (0.1, 0.09), shadow, _LOWER_HALF, thickness=2)  # nose
    smile = random.uniform(0.02, 0.2)
    canvas.oval((0, 0.45), (0.3, smile), _LIP_RED, _LOWER_HALF, thickness=2)


def _draw_accessory(canvas: _Canvas, looks: _Looks, accessory: str, random: np.random.Generator) -> None:
    if accessory == "glasses":
        frame = _random_colour(random, high=60)
        for x in (-looks.eye_offset, looks.eye_offset):
            canvas.oval((x, -0.2), (0.29, 0.23), frame, thickness=3)
    elif accessory == "hat":
        crown = _random_colour(random)
        brim = [value // 2 for value in crown]
        canvas.oval((0, -0.65), (looks.half_width + 0.05, 0.7), crown, _UPPER_HALF)
        canvas.oval((0, -0.65), (looks.half_width + 0.45, 0.12), brim)
    elif accessory == "mask":
        canvas.oval((0, 0.48), (0.8 * looks.half_width, 0.42), _random_colour(random, low=120))
