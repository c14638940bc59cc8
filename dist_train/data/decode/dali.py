"""Carrying out a plan with DALI: on the GPU from decoding onwards, or with the same graph on DALI's CPU backend."""

import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from nvidia.dali import Pipeline, fn, types

from dist_train.data.augment.plan import NO_NOISE, PixelPlan, noise_pool
from dist_train.data.decode.cpu import CpuDecoder
from dist_train.data.storage.jpegs import SIZE, Jpegs, pack

HALVINGS = 3


def pipeline(size: int, batch_size: int, threads: int, gpu: int | None, *, warps: bool) -> Pipeline:
    """The graph. `_inputs` makes what it is fed."""
    pipe = Pipeline(batch_size, threads, gpu, prefetch_queue_depth=1, exec_dynamic=True)
    with pipe:
        # The JPEGs come as the padded rows of one array. A list would be taken apart under the GIL.
        jpegs = fn.slice(_fed("padded", types.UINT8), end=_fed("length", types.INT32), axes=[0])
        decoder = "cpu" if gpu is None else "mixed"
        images = fn.decoders.image(jpegs, device=decoder, output_type=types.RGB, jpeg_fancy_upsampling=True)
        # A bilinear halving averages 2×2 pixels, as the CPU loader's reduced decode does. A sample that needs no
        # more halvings is fed its own size, and passes through.
        for stage in range(HALVINGS):
            images = _resized(images, size=_fed(f"size{stage}"), roi_start=[0.0, 0.0], roi_end=_fed(f"end{stage}"))
        if warps:  # With no fill value, the edge's pixels are repeated.
            matrix = _fed("affine_map", ndim=2)
            images = fn.warp_affine(images, matrix=matrix, size=[size, size], interp_type=types.INTERP_LINEAR)
        else:
            images = _resized(images, size=[size, size], roi_start=_fed("start"), roi_end=_fed("end"))
        images = fn.brightness(images, brightness=_fed("gain", ndim=0))
        images = _with_noise(images, size, "cpu" if gpu is None else "gpu")
        pipe.set_outputs(fn.flip(images, horizontal=_fed("flip", types.INT32, ndim=0)))
    return pipe


def _fed(name: str, dtype: Any = types.FLOAT, ndim: int = 1) -> Any:
    return fn.external_source(name=name, dtype=dtype, ndim=ndim, no_copy=True)


def _resized(images: Any, **geometry: Any) -> Any:
    return fn.resize(images, interp_type=types.INTERP_LINEAR, antialias=False, **geometry)


def _with_noise(images: Any, size: int, device: str) -> Any:
    """The pool begins with an image's worth of zeros, for the samples that get no noise."""
    length = 3 * size * size
    pool = types.Constant(np.pad(noise_pool(size).astype(np.int16), (length, 0)), device=device)
    noise = fn.slice(pool, start=_fed("noise_start", types.INT32), shape=[length], axes=[0])
    noise = fn.reshape(noise, shape=[size, size, 3], layout="HWC")
    return fn.cast(images + noise, dtype=types.UINT8)  # The cast saturates.


def _inputs(plan: PixelPlan, *, warps: bool) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    side = plan.side
    for stage in range(HALVINGS):
        ratio = np.where(plan.reduction > 1 << stage, 2, 1)
        side = (-(-side // ratio)).astype(np.int32)
        inputs[f"size{stage}"] = _for_both_axes(side)
        inputs[f"end{stage}"] = _for_both_axes(side * ratio)
    if warps:
        inputs["affine_map"] = plan.affine_maps().astype(np.float32)
    else:
        inset = plan.inset()
        inputs["start"] = _for_both_axes(inset)
        inputs["end"] = _for_both_axes(side - inset)
    inputs["gain"] = plan.gain
    inputs["noise_start"] = np.where(plan.noise_start == NO_NOISE, 0, plan.noise_start + 3 * plan.size**2)[:, None]
    inputs["flip"] = plan.flip.astype(np.int32)
    return inputs


def _for_both_axes(values: NDArray[Any]) -> NDArray[np.float32]:
    return np.repeat(values.astype(np.float32)[:, None], 2, axis=1)


class DaliDecoder:
    """Decodes and augments with DALI. The loader's processes only read."""

    name = "dali"
    threads = 3  # Two wait for the next batches' bytes while the third waits for DALI.

    def __init__(self, cpu: CpuDecoder, batch_size: int, example: PixelPlan) -> None:
        """It takes over the device and the processes of `cpu`. Plans may warp only if the `example` does."""
        self._processes = cpu.processes
        self._warps = example.warp is not None
        gpu = cpu.device.index if cpu.device.type == "cuda" else None
        self._pipe = pipeline(example.size, batch_size, cpu.threads, gpu, warps=self._warps)
        self._pipe.build()
        self._pipe_lock = threading.Lock()

    def decode(self, jpegs: Jpegs, plan: PixelPlan) -> tuple[Any, PixelPlan]:
        assert self._warps or plan.warp is None
        lengths = jpegs.samples[:, [SIZE]].astype(np.int32)
        padded = np.empty((len(lengths), lengths.max()), np.uint8)
        self._processes.fill(padded, pack, jpegs)
        inputs = {"padded": padded, "length": lengths, **_inputs(plan, warps=self._warps)}
        with self._pipe_lock:
            return self._pipe.run(**inputs)[0].as_tensor(), plan

    def deliver(self, decoded: tuple[Any, PixelPlan]) -> torch.Tensor:
        """No copy: DALI's dynamic executor gives up the buffer, and orders its reuse after the consumer's stream."""
        buffer, plan = decoded
        images = torch.from_dlpack(buffer)
        return images if plan.crop_corner is None else _cropped(images, plan.crop_corner, plan.output_size)


def _cropped(images: torch.Tensor, corners: NDArray[np.int64], side: int) -> torch.Tensor:
    """All crops in one gather, from a view that holds every window of every image."""
    count, size = images.shape[:2]
    rows = images.view(count, size, 3 * size)
    windows = rows.unfold(1, side, 1).unfold(2, 3 * side, 3)  # image, top, left, row, value
    indices = torch.from_numpy(np.vstack([np.arange(count), corners.T]))
    image, top, left = indices.to(images.device, non_blocking=True)
    return windows[image, top, left].contiguous().view(count, side, side, 3)
