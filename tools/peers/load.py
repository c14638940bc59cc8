"""WebDataset and torchvision doing the VMER augmentation, with uint8 output like ours."""

import random
from collections.abc import Iterable

import torch
import webdataset
from PIL import Image
from torchvision.transforms import v2

CHANCE = 0.25


def subsample(image: Image.Image) -> Image.Image:
    return image.reduce(random.choice((2, 4)))


def webdataset_loader(tars: list[str], size: int, batch_size: int, workers: int) -> Iterable[list[torch.Tensor]]:
    brightness = v2.RandomChoice([v2.ColorJitter(brightness=(gain, gain)) for gain in (0.7, 1.3)])
    transform = v2.Compose(
        [
            v2.RandomApply([subsample], CHANCE),
            v2.Resize((size, size)),
            v2.RandomApply([brightness], CHANCE),
            v2.RandomHorizontalFlip(),
            v2.PILToTensor(),
            v2.RandomApply([v2.GaussianNoise(sigma=12 / 255)], CHANCE),
        ]
    )
    dataset = (
        webdataset.WebDataset(tars, resampled=True, shardshuffle=False)
        .shuffle(1000)
        .decode("pil", only=["jpg", "cls"])
        .to_tuple("jpg", "cls")
        .map_tuple(transform, int)
        .batched(batch_size)
    )
    return webdataset.WebLoader(dataset, batch_size=None, num_workers=workers)
