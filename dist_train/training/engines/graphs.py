"""A training step as two CUDA graphs, in place of a thousand launches. The ranks exchange gradients between the two."""

from collections.abc import Callable

import torch

from dist_train.tasks.task import Inputs

WARM_UP = 3  # steps, in which cuDNN chooses its kernels and the optimizer makes its state
Backward = Callable[[Inputs], torch.Tensor]  # Returns the loss.


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


class GraphedStep:
    """Captures `backward` and `update`, and replays them. Making one trains on the `example`."""

    def __init__(self, backward: Backward, update: Callable[[], None], example: Inputs) -> None:
        device = example[0].device
        self._inputs = tuple(values.clone() for values in example)  # The graph reads these very tensors.
        self._backward = torch.cuda.CUDAGraph()
        self._update = torch.cuda.CUDAGraph()
        side = torch.cuda.Stream(device)
        side.wait_stream(torch.cuda.current_stream(device))
        try:
            with torch.cuda.stream(side):  # Also around the capture, which does not put the stream back if it fails.
                self._warm_up(backward, update)
                # Other threads, such as the loader's and NCCL's, may go on using the device meanwhile.
                with torch.cuda.graph(self._backward, stream=side, capture_error_mode="thread_local"):
                    self._loss = backward(self._inputs)
                pool = self._backward.pool()
                with torch.cuda.graph(self._update, pool, stream=side, capture_error_mode="thread_local"):
                    update()
        finally:
            torch.cuda.current_stream(device).wait_stream(side)

    def _warm_up(self, backward: Backward, update: Callable[[], None]) -> None:
        for _ in range(WARM_UP):
            backward(self._inputs)
            update()
        # A step that waits for the device cannot be captured. Found here, that does not spoil a capture.
        torch.cuda.set_sync_debug_mode("error")
        try:
            backward(self._inputs)
            update()
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def backward(self, inputs: Inputs) -> torch.Tensor:
        for captured, values in zip(self._inputs, inputs, strict=True):
            captured.copy_(values)
        self._backward.replay()
        return self._loss.clone()

    def update(self) -> None:
        self._update.replay()
