"""Applying a plan on the CPU. Every heavy call releases the GIL, so threads run it side by side."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from dist_train.data.augment import Plan, noise_pool
from shards.photo import decode_reduced


class CpuDecoder:
    name = "cpu"

    def __init__(self, size: int, device: torch.device, threads: int) -> None:
        cv2.setNumThreads(1)  # We run a batch a thread; OpenCV's own threads would only get in their way.
        self.threads = threads
        self._size, self._device = size, device
        pool = noise_pool(size)
        self._brighter, self._darker = pool.clip(min=0).view(np.uint8), (-pool).clip(min=0).view(np.uint8)

    def decode(self, jpegs: Sequence[bytes], plan: Plan) -> torch.Tensor:
        """N×H×W×3, on the host."""
        size, length = self._size, 3 * self._size**2
        shape = (len(jpegs), size, size, 3)
        if self._device.type == "cuda":
            with torch.cuda.device(self._device):
                batch = torch.empty(shape, dtype=torch.uint8, pin_memory=True)
        else:
            batch = torch.from_numpy(np.empty(shape, np.uint8))
        samples = zip(jpegs, batch.numpy(), *(column.tolist() for column in plan), strict=True)
        for jpeg, image, side, factor, inset, gain, noise, flip in samples:
            pixels = decode_reduced(jpeg, (side, side), factor)
            cv2.resize(pixels[inset:-inset, inset:-inset] if inset else pixels, (size, size), image)
            if gain != 1:
                cv2.convertScaleAbs(image, image, gain)
            if noise >= 0:
                flat = image.reshape(1, length)
                cv2.add(flat, self._brighter[None, noise : noise + length], flat)
                cv2.subtract(flat, self._darker[None, noise : noise + length], flat)
            if flip:
                cv2.flip(image, 1, image)
        return batch

    def deliver(self, decoded: torch.Tensor) -> torch.Tensor:
        return decoded.to(self._device, non_blocking=True)


class Overlapped:
    """The same on CUDA, but each batch is copied on a stream of its own, while the GPU works on an earlier one."""

    name = CpuDecoder.name

    def __init__(self, decoder: CpuDecoder, device: torch.device) -> None:
        self._decoder, self.threads, self._stream = decoder, decoder.threads, torch.cuda.Stream(device)

    def decode(self, jpegs: Sequence[bytes], plan: Plan) -> tuple[torch.Tensor, torch.cuda.Event]:
        torch.cuda.set_device(self._stream.device)  # A new thread is on GPU 0, and would make a context there.
        batch = self._decoder.decode(jpegs, plan)
        with torch.cuda.stream(self._stream):
            return self._decoder.deliver(batch), self._stream.record_event()

    def deliver(self, decoded: tuple[torch.Tensor, torch.cuda.Event]) -> torch.Tensor:
        batch, copied = decoded
        stream = torch.cuda.current_stream(batch.device)
        stream.wait_event(copied)
        batch.record_stream(stream)  # Its memory must not be used again until that stream is done with it.
        return batch
