"""Applying a plan with DALI: on the GPU from decoding onwards, or with the same graph on DALI's CPU backend."""

import threading
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types

from dist_train.data.augment import PixelPlan, RandomCrop, noise_pool
from dist_train.data.decode.processes import LoaderProcesses
from dist_train.data.storage.jpegs import SIZE, Jpegs, pack

HALVINGS = 3


def pipeline(size: int, batch_size: int, threads: int, gpu: int | None) -> Pipeline:
    device = "cpu" if gpu is None else "gpu"
    pipe = Pipeline(batch_size, threads, gpu, prefetch_queue_depth=1, exec_dynamic=True)

    def fed(name: str, dtype: Any = types.FLOAT, ndim: int = 1) -> Any:
        return fn.external_source(name=name, dtype=dtype, ndim=ndim, no_copy=True)

    def resized(images: Any, **how: Any) -> Any:
        return fn.resize(images, interp_type=types.INTERP_LINEAR, antialias=False, **how)

    with pipe:
        # The JPEGs come as the padded rows of one array. A list would be taken apart under the GIL.
        jpegs = fn.slice(fed("padded", types.UINT8), end=fed("length", types.INT32), axes=[0])
        images = fn.decoders.image(
            jpegs,
            device="cpu" if gpu is None else "mixed",
            output_type=types.RGB,
            jpeg_fancy_upsampling=True,
        )
        # A bilinear halving averages 2×2 pixels, as the CPU loader's reduced decode does. A sample that needs no
        # more halvings is fed its own size, and passes through.
        for stage in range(HALVINGS):
            images = resized(images, size=fed(f"size{stage}"), roi_start=[0.0, 0.0], roi_end=fed(f"end{stage}"))
        images = resized(images, size=[size, size], roi_start=fed("start"), roi_end=fed("end"))
        images = fn.brightness(images, brightness=fed("gain", ndim=0))
        pool = types.Constant(np.pad(noise_pool(size).astype(np.int16), (3 * size * size, 0)), device=device)
        noise = fn.slice(pool, start=fed("noise", types.INT32), shape=[3 * size * size], axes=[0])
        noise = fn.reshape(noise, shape=[size, size, 3], layout="HWC")
        images = fn.cast(images + noise, dtype=types.UINT8)  # The cast saturates.
        pipe.set_outputs(fn.flip(images, horizontal=fed("flip", types.INT32, 0)))
    return pipe


def _inputs(plan: PixelPlan, size: int) -> dict[str, Any]:
    def pair(values: Any) -> Any:
        return np.repeat(values.astype(np.float32)[:, None], 2, axis=1)

    inputs: dict[str, Any] = {}
    side = plan.side
    for stage in range(HALVINGS):
        ratio = np.where(plan.factor > 1 << stage, 2, 1)
        side = -(-side // ratio)
        inputs[f"size{stage}"], inputs[f"end{stage}"] = pair(side), pair(side * ratio)
    return {
        **inputs,
        "start": pair(plan.inset),
        "end": pair(side - plan.inset),
        "gain": plan.gain,
        "noise": np.where(plan.noise >= 0, plan.noise + 3 * size * size, 0)[:, None],  # The pool begins with silence.
        "flip": plan.flip.astype(np.int32),
    }


class DaliDecoder:
    """Decodes and augments with DALI. The loader's processes only read."""

    name = "dali"
    threads = 3  # Two wait for the next batches' bytes while the third waits for DALI.

    def __init__(self, size: int, device: torch.device, threads: int, batch_size: int, processes: LoaderProcesses):
        self._size, self._processes = size, processes
        self._pipe = pipeline(size, batch_size, threads, device.index if device.type == "cuda" else None)
        self._pipe.build()
        self._turn = threading.Lock()

    def decode(self, jpegs: Jpegs, plan: PixelPlan, crop: RandomCrop | None = None) -> tuple[Any, RandomCrop | None]:
        lengths = jpegs.samples[:, [SIZE]].astype(np.int32)
        padded = np.empty((len(lengths), lengths.max()), np.uint8)
        self._processes.fill(padded, pack, jpegs)
        inputs = {"padded": padded, "length": lengths, **_inputs(plan, self._size)}
        with self._turn:
            return self._pipe.run(**inputs)[0].as_tensor(), crop

    def deliver(self, decoded: tuple[Any, RandomCrop | None]) -> torch.Tensor:
        """No copy: DALI's dynamic executor gives up the buffer, and orders its reuse after the consumer's stream."""
        buffer, crop = decoded
        images = torch.from_dlpack(buffer)
        return _cropped(images, crop) if crop else images


def _cropped(images: torch.Tensor, crop: RandomCrop) -> torch.Tensor:
    """All crops in one gather, from a view that holds every window of every image."""
    count, size = images.shape[:2]
    rows = images.view(count, size, 3 * size)
    windows = rows.unfold(1, crop.side, 1).unfold(2, 3 * crop.side, 3)  # image, top, left, row, value
    places = torch.from_numpy(np.vstack([np.arange(count), crop.corners.T]))
    image, top, left = places.to(images.device, non_blocking=True)
    return windows[image, top, left].contiguous().view(count, crop.side, crop.side, 3)
