"""The CPU decoder: `pixels` run by the loader's processes, and the copy to the device."""

import numpy as np
import torch

from dist_train.data.augment.plan import PixelPlan
from dist_train.data.decode import pixels
from dist_train.data.decode.processes import LoaderProcesses
from dist_train.data.storage.jpegs import Jpegs


class CpuDecoder:
    """Decodes and augments on the host. Each of its `threads` may work on a batch."""

    name = "cpu"

    def __init__(self, device: torch.device, threads: int, processes: LoaderProcesses) -> None:
        self.device = device
        self.threads = threads
        self.processes = processes

    def decode(self, jpegs: Jpegs, plan: PixelPlan) -> torch.Tensor:
        """N×H×W×3, on the host."""
        shape = (len(jpegs.samples), plan.output_size, plan.output_size, 3)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                batch = torch.empty(shape, dtype=torch.uint8, pin_memory=True)
        else:
            batch = torch.from_numpy(np.empty(shape, np.uint8))
        self.processes.fill(batch.numpy(), pixels.decode, jpegs, plan)
        return batch

    def deliver(self, decoded: torch.Tensor) -> torch.Tensor:
        return decoded.to(self.device, non_blocking=True)


class OverlappedDecoder:
    """The same on CUDA, but each batch is copied on a stream of its own, while the GPU works on an earlier one."""

    name = CpuDecoder.name

    def __init__(self, decoder: CpuDecoder) -> None:
        self.threads = decoder.threads
        self._decoder = decoder
        self._stream = torch.cuda.Stream(decoder.device)

    def decode(self, jpegs: Jpegs, plan: PixelPlan) -> tuple[torch.Tensor, torch.cuda.Event]:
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
