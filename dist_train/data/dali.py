"""Applying a plan with DALI: on the GPU from decoding onwards, or with the same graph on DALI's CPU backend."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types

from dist_train.data.augment import Plan, noise_pool

HALVINGS = 3


def pipeline(size: int, batch_size: int, threads: int, gpu: int | None) -> Pipeline:
    device = "cpu" if gpu is None else "gpu"
    pipe = Pipeline(batch_size, threads, gpu, prefetch_queue_depth=1, exec_dynamic=True)

    def fed(name: str, dtype: Any = types.FLOAT, ndim: int = 1) -> Any:
        return fn.external_source(name=name, dtype=dtype, ndim=ndim)

    def resized(images: Any, **how: Any) -> Any:
        return fn.resize(images, interp_type=types.INTERP_LINEAR, antialias=False, **how)

    with pipe:
        images = fn.decoders.image(
            fed("jpeg", types.UINT8),
            device="cpu" if gpu is None else "mixed",
            output_type=types.RGB,
            adjust_orientation=False,
            jpeg_fancy_upsampling=True,
        )
        # A bilinear halving averages 2×2 pixels, as the CPU loader's reduced decode does. A sample that needs no
        # more halvings is fed its own size, and passes through.
        for stage in range(HALVINGS):
            images = resized(images, size=fed(f"size{stage}"), roi_start=[0.0, 0.0], roi_end=fed(f"end{stage}"))
        images = resized(images, size=[size, size], roi_start=fed("start"), roi_end=fed("end"))
        images = fn.brightness(images, brightness=fed("gain", ndim=0))
        pool = types.Constant(noise_pool(size).astype(np.int16), device=device)
        noise = fn.slice(pool, start=fed("noise", types.INT32), shape=[3 * size * size], axes=[0])
        noise = fn.reshape(noise, shape=[size, size, 3], layout="HWC")
        images = fn.cast(images + noise * fed("noisy", types.INT16, 0), dtype=types.UINT8)  # The cast saturates.
        pipe.set_outputs(fn.flip(images, horizontal=fed("flip", types.INT32, 0)))
    return pipe


def _inputs(jpegs: Sequence[bytes], plan: Plan) -> dict[str, Any]:
    def pair(values: Any) -> Any:
        return np.repeat(values.astype(np.float32)[:, None], 2, axis=1)

    inputs: dict[str, Any] = {"jpeg": [np.frombuffer(jpeg, np.uint8) for jpeg in jpegs]}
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
        "noise": plan.noise.clip(min=0)[:, None],
        "noisy": (plan.noise >= 0).astype(np.int16),
        "flip": plan.flip.astype(np.int32),
    }


class DaliDecoder:
    name = "dali"
    threads = 2  # One reads the next batch's bytes while the other waits for DALI.

    def __init__(self, size: int, device: torch.device, threads: int, batch_size: int) -> None:
        self._pipe = pipeline(size, batch_size, threads, device.index if device.type == "cuda" else None)
        self._pipe.build()
        self._turn = threading.Lock()

    def decode(self, jpegs: Sequence[bytes], plan: Plan) -> Any:
        inputs = _inputs(jpegs, plan)
        with self._turn:
            return self._pipe.run(**inputs)[0].as_tensor()

    def deliver(self, decoded: Any) -> torch.Tensor:
        """No copy: DALI's dynamic executor gives up the buffer, and orders its reuse after the consumer's stream."""
        return torch.from_dlpack(decoded)
