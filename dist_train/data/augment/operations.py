"""The augmentations, and which of them some settings ask for.

To add one, write a class that draws under a new name and changes the plan, and add it in `augmentations_for`. The
decoders need a change only if the plan gains a field.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from dist_train.config.sections import BatchSettings
from dist_train.data.augment.draws import Draws
from dist_train.data.augment.plan import NO_NOISE, NOISE_OFFSETS, PixelPlan


class Augmentation(Protocol):
    """A random change to each sample. It only plans that; the decoders touch the pixels."""

    def apply(self, plan: PixelPlan, draws: Draws) -> None: ...


def _one_of_two(values: tuple[float, float], drawn: NDArray[np.float64], chance: float) -> NDArray[np.float64]:
    """Each of the two values with half of the chance, and otherwise 1."""
    return np.select([drawn < chance / 2, drawn < chance], values, 1)


@dataclass(frozen=True)
class Subsample:
    """Lose detail, by decoding at a half or a quarter of the stored size."""

    chance: float

    def apply(self, plan: PixelPlan, draws: Draws) -> None:
        reduction = _one_of_two((2, 4), draws.uniform("subsample"), self.chance)
        plan.reduction = np.maximum(plan.reduction, reduction).astype(np.int32)


@dataclass(frozen=True)
class Brightness:
    """Darken or brighten by 30%."""

    chance: float

    def apply(self, plan: PixelPlan, draws: Draws) -> None:
        plan.gain = _one_of_two((0.7, 1.3), draws.uniform("brightness"), self.chance).astype(np.float32)


@dataclass(frozen=True)
class Noise:
    """Add Gaussian noise."""

    chance: float

    def apply(self, plan: PixelPlan, draws: Draws) -> None:
        is_noisy = draws.uniform("noise") < self.chance
        starts = draws.uniform("noise-offset") * NOISE_OFFSETS
        plan.noise_start = np.where(is_noisy, starts, NO_NOISE).astype(np.int32)


@dataclass(frozen=True)
class Flip:
    """Mirror left and right."""

    chance: float

    def apply(self, plan: PixelPlan, draws: Draws) -> None:
        plan.flip = draws.uniform("flip") < self.chance


@dataclass(frozen=True)
class Rotate:
    """Turn about the centre, by an angle that is uniform up to so many degrees either way."""

    degrees: float

    def apply(self, plan: PixelPlan, draws: Draws) -> None:
        angles = np.radians(self.degrees * (2 * draws.uniform("rotate") - 1))
        cos, sin = np.cos(angles), np.sin(angles)
        plan.add_warp(np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2))


@dataclass(frozen=True)
class Scale:
    """Enlarge or shrink about the centre, by a factor of up to 1 + `jitter`. Its logarithm is uniform."""

    jitter: float

    def apply(self, plan: PixelPlan, draws: Draws) -> None:
        factors = (1 + self.jitter) ** (2 * draws.uniform("scale") - 1)
        plan.add_warp(factors[:, None, None] * np.eye(2))


@dataclass(frozen=True)
class RandomCrop:
    """Cut a square of this side from anywhere in the image."""

    side: int

    def apply(self, plan: PixelPlan, draws: Draws) -> None:
        drawn = np.column_stack([draws.uniform("crop-top"), draws.uniform("crop-left")])
        plan.crop_corner = (drawn * (plan.size - self.side + 1)).astype(np.int64)
        plan.output_size = self.side


PRESETS: dict[str, tuple[Augmentation, ...]] = {  # The values of --augment.
    "vmer": (Subsample(0.25), Brightness(0.25), Noise(0.25), Flip(0.5)),
    "flip": (Flip(0.5),),
    "none": (),
}
# For comparing decoders: even a small batch should show each of these.
FREQUENT: tuple[Augmentation, ...] = (Subsample(0.5), Brightness(0.5), Noise(0.5), Flip(0.5))


def augmentations_for(settings: BatchSettings) -> tuple[Augmentation, ...]:
    """Those that the settings ask for, other than the random crop."""
    augmentations = list(PRESETS[settings.augment])
    if settings.rotate:
        augmentations.append(Rotate(settings.rotate))
    if settings.scale_jitter:
        augmentations.append(Scale(settings.scale_jitter))
    return tuple(augmentations)


def make_plan(
    sides: NDArray[np.int32], size: int, zoom: float, augmentations: Sequence[Augmentation], draws: Draws
) -> PixelPlan:
    """Plan a batch whose stored crops have these `sides`."""
    plan = PixelPlan.plain(sides, size, zoom)
    for augmentation in augmentations:
        augmentation.apply(plan, draws)
    return plan
