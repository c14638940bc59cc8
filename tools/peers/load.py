"""Other loaders doing the VMER augmentation with their own transforms. Each gives uint8 N×3×H×W images, and labels."""

import io
import random
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

CHANCE = 0.25  # Of each augmentation except the flip.
SIGMA = 12  # Of the noise, in grey levels.
GAINS = (0.7, 1.3)  # Of brightness.
Samples = list[tuple[bytes, int]]  # JPEGs with their classes.
Batches = Iterable[tuple[torch.Tensor, Any]]


def _subsample(image: Image.Image) -> Image.Image:
    return image.reduce(random.choice((2, 4)))


def _transform(size: int) -> Callable[[bytes], torch.Tensor]:
    brightness = v2.RandomChoice([v2.ColorJitter(brightness=(gain, gain)) for gain in GAINS])
    return v2.Compose(
        [
            lambda jpeg: Image.open(io.BytesIO(jpeg)),
            v2.RandomApply([_subsample], CHANCE),
            v2.Resize((size, size)),
            v2.RandomApply([brightness], CHANCE),
            v2.RandomHorizontalFlip(),
            v2.PILToTensor(),
            v2.RandomApply(_noise(), CHANCE),
        ]
    )


def _noise() -> list[Any]:
    noise = v2.GaussianNoise(sigma=SIGMA / 255)
    try:
        noise(torch.zeros(3, 1, 1, dtype=torch.uint8))
    except ValueError:  # Older versions of torchvision take only floats.
        return [v2.ToDtype(torch.float32, scale=True), noise, v2.ToDtype(torch.uint8, scale=True)]
    return [noise]


def _tars(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*/*.tar")))


def _to_device(device: str, batches: Iterable[Any]) -> Batches:
    return ((images.to(device, non_blocking=True), labels.to(device, non_blocking=True)) for images, labels in batches)


def webdataset(folder: Path, size: int, batch_size: int, workers: int, device: str) -> Batches:
    """Load the shard set's tars with WebDataset and torchvision's transforms."""
    import webdataset

    dataset = (
        webdataset.WebDataset(_tars(folder), resampled=True, shardshuffle=False)
        .shuffle(1000)
        .to_tuple("jpg", "cls")
        .map_tuple(_transform(size), int)
        .batched(batch_size)
    )
    return _to_device(
        device, webdataset.WebLoader(dataset, batch_size=None, num_workers=workers, pin_memory=device == "cuda")
    )


def dali(folder: Path, size: int, batch_size: int, workers: int, device: str) -> Batches:
    """Load the shard set's tars with DALI's own reader and operators."""
    from nvidia.dali import Pipeline, fn, types

    pipe = Pipeline(batch_size, workers, 0 if device == "cuda" else None, exec_dynamic=True)

    def random_factor(values: tuple[float, float]) -> Any:
        return fn.random.choice([1.0, *map(float, values)], p=[1 - CHANCE, CHANCE / 2, CHANCE / 2])

    with pipe:
        jpegs, labels = fn.readers.webdataset(paths=_tars(folder), ext=["jpg", "cls"], random_shuffle=True)
        images = fn.decoders.image(jpegs, device="mixed" if device == "cuda" else "cpu")
        side = fn.peek_image_shape(jpegs)[0] / random_factor((2, 4))
        images = fn.resize(fn.resize(images, resize_shorter=side), size=[size, size])
        images = fn.brightness(images, brightness=random_factor(GAINS))
        images = fn.noise.gaussian(images, stddev=fn.random.coin_flip(probability=CHANCE) * float(SIGMA))
        pipe.set_outputs(fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), dtype=types.UINT8), labels)
    while True:
        images, labels = pipe.run()
        yield torch.from_dlpack(images.as_tensor()), labels


def _litdata_samples(part: Samples) -> Iterator[tuple[bytes, int]]:
    yield from part


def write_litdata(samples: Samples, out: Path) -> None:
    import litdata

    parts = [samples[start : start + 2000] for start in range(0, len(samples), 2000)]
    litdata.optimize(
        _litdata_samples, parts, str(out), chunk_bytes="64MB", num_workers=1, start_method="fork", verbose=False
    )


def litdata(folder: Path, size: int, batch_size: int, workers: int, device: str) -> Batches:
    """Load what `write_litdata` wrote, with LitData and torchvision's transforms."""
    import litdata

    transform = _transform(size)
    dataset = litdata.StreamingDataset(str(folder), shuffle=True, transform=lambda pair: (transform(pair[0]), pair[1]))
    return _to_device(device, litdata.StreamingDataLoader(dataset, batch_size=batch_size, num_workers=workers))


def write_mosaic(samples: Samples, out: Path) -> None:
    import streaming

    with streaming.MDSWriter(out=str(out), columns={"jpg": "bytes", "cls": "int"}) as writer:
        for jpeg, label in samples:
            writer.write({"jpg": jpeg, "cls": label})


def mosaic(folder: Path, size: int, batch_size: int, workers: int, device: str) -> Batches:
    """Load what `write_mosaic` wrote, with MosaicML Streaming and torchvision's transforms."""
    import streaming

    transform = _transform(size)

    class Faces(streaming.StreamingDataset):
        def get_item(self, *arguments: Any) -> Any:
            sample = super().get_item(*arguments)
            return transform(sample["jpg"]), sample["cls"]

    streaming.base.util.clean_stale_shared_memory()
    dataset = Faces(local=str(folder), shuffle=True, batch_size=batch_size)
    return _to_device(device, streaming.StreamingDataLoader(dataset, batch_size=batch_size, num_workers=workers))


def spdl(folder: Path, size: int, batch_size: int, workers: int, device: str) -> Batches:
    """Load the shard set's tars with SPDL and FFmpeg's filters. It reads them in order, and shuffles nothing."""
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    def jpegs() -> Iterator[bytes]:
        for path in _tars(folder):
            with open(path, "rb") as file:
                yield from (content for name, content in spdl.io.iter_tarfile(file) if name.endswith(".jpg"))

    def decode(jpeg: bytes) -> Any:
        factor = random.choice((2, 4))
        gain = random.choice(GAINS)
        filters = {
            f"scale=iw/{factor}:ih/{factor}:flags=area": CHANCE,
            f"scale={size}:{size}:flags=bilinear": 1,
            f"noise=alls={SIGMA}": CHANCE,
            "hflip": 0.5,
            "format=rgb24": 1,
            f"lutrgb=r=val*{gain}:g=val*{gain}:b=val*{gain}": CHANCE,
        }
        drawn = ",".join(name for name, chance in filters.items() if random.random() < chance)
        return spdl.io.decode_packets(spdl.io.demux_image(jpeg), filter_desc=drawn)

    def decode_batch(batch: list[bytes]) -> tuple[torch.Tensor, torch.Tensor]:
        frames = spdl.io.convert_frames([decode(jpeg) for jpeg in batch])
        images = spdl.io.to_torch(frames).permute(0, 3, 1, 2)
        return images, torch.zeros(len(batch))

    pipeline = (
        PipelineBuilder()
        .add_source(jpegs())
        .aggregate(batch_size)
        .pipe(decode_batch, concurrency=workers)
        .add_sink(4)
        .build(num_threads=workers)
    )
    with pipeline.auto_stop():
        yield from _to_device(device, pipeline)


def write_ffcv(samples: Samples, out: Path) -> None:
    from ffcv import DatasetWriter, fields

    class Decoded:
        def __len__(self) -> int:
            return len(samples)

        def __getitem__(self, number: int) -> tuple[Any, int]:
            jpeg, label = samples[number]
            return np.array(Image.open(io.BytesIO(jpeg))), label

    out.mkdir(exist_ok=True)
    columns = {"image": fields.RGBImageField("jpg", jpeg_quality=90), "label": fields.IntField()}
    DatasetWriter(str(out / "faces.beton"), columns).from_indexed_dataset(Decoded())


def ffcv(folder: Path, size: int, batch_size: int, workers: int, device: str) -> Batches:
    """Load what `write_ffcv` wrote. FFCV has no transform for noise or subsampling, so it does without them."""
    from ffcv import Loader, transforms
    from ffcv.fields.decoders import CenterCropRGBImageDecoder, IntDecoder
    from ffcv.loader import OrderOption

    augmentations = [transforms.RandomBrightness(GAINS[1] - 1, CHANCE), transforms.RandomHorizontalFlip()]
    images = [
        CenterCropRGBImageDecoder((size, size), 1),
        *augmentations,
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    pipelines = {"image": images, "label": [IntDecoder(), transforms.ToTensor()]}
    loader = Loader(str(folder / "faces.beton"), batch_size, workers, order=OrderOption.RANDOM, pipelines=pipelines)
    return _to_device(device, loader)


# Both are keyed by the module that the peer needs. A peer with a writer cannot read our tars.
LOADERS = {
    "webdataset": webdataset,
    "nvidia.dali": dali,
    "litdata": litdata,
    "streaming": mosaic,
    "spdl": spdl,
    "ffcv": ffcv,
}
WRITERS = {"litdata": write_litdata, "streaming": write_mosaic, "ffcv": write_ffcv}
