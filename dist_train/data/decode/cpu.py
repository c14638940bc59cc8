"""The CPU decoder: `pixels` run by the loader's processes, and the copy to the device."""

import numpy as np
import torch

from dist_train.data.augment import PixelPlan, RandomCrop
from dist_train.data.decode import pixels
from dist_train.data.decode.processes import LoaderProcesses
from dist_train.data.storage.jpegs import Jpegs


class CpuDecoder:
    """Decodes and augments on the host. Each of its `threads` may work on a batch."""

    name = "cpu"

    def __init__(self, size: int, device: torch.device, threads: int, processes: LoaderProcesses) -> None:
        self.threads, self.processes = threads, processes
        self._size, self._device = size, device

    def decode(self, jpegs: Jpegs, plan: PixelPlan, crop: RandomCrop | None = None) -> torch.Tensor:
        """N×H×W×3, on the host."""
        side = crop.side if crop else self._size
        shape = (len(jpegs.samples), side, side, 3)
        if self._device.type == "cuda":
            with torch.cuda.device(self._device):
                batch = torch.empty(shape, dtype=torch.uint8, pin_memory=True)
        else:
            batch = torch.from_numpy(np.empty(shape, np.uint8))
        self.processes.fill(batch.numpy(), pixels.decode, jpegs, plan, self._size, crop)
        return batch

    def deliver(self, decoded: torch.Tensor) -> torch.Tensor:
        return decoded.to(self._device, non_blocking=True)


class Overlapped:
    """The same on CUDA, but each batch is copied on a stream of its own, while the GPU works on an earlier one."""

    name = CpuDecoder.name

    def __init__(self, decoder: CpuDecoder, device: torch.device) -> None:
        self._decoder, self.threads, self._stream = decoder, decoder.threads, torch.cuda.Stream(device)

    def decode(
        self, jpegs: Jpegs, plan: PixelPlan, crop: RandomCrop | None = None
    ) -> tuple[torch.Tensor, torch.cuda.Event]:
        torch.cuda.set_device(self._stream.device)  # A new thread is on GPU 0, and would make a context there.
        batch = self._decoder.decode(jpegs, plan, crop)
        with torch.cuda.stream(self._stream):
            return self._decoder.deliver(batch), self._stream.record_event()

    def deliver(self, decoded: tuple[torch.Tensor, torch.cuda.Event]) -> torch.Tensor:
        batch, copied = decoded
        stream = torch.cuda.current_stream(batch.device)
        stream.wait_event(copied)
        batch.record_stream(stream)  # Its memory must not be used again until that stream is done with it.
        return batch
