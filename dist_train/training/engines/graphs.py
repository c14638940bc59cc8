"""A training step as two CUDA graphs, in place of a thousand launches. The ranks exchange gradients between the two."""

from collections.abc import Callable

import torch

from dist_train.data.prefetch import Batch

WARM_UP = 3  # steps, in which cuDNN chooses its kernels and the optimizer makes its state
Backward = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # From images and labels to the loss.


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


class GraphedStep:
    """Captures `backward` and `update`, and replays them. Making one trains on the `example`."""

    def __init__(self, backward: Backward, update: Callable[[], None], example: Batch) -> None:
        device = example.images.device
        self._images, self._labels = example.images.clone(), example.labels.clone()
        self._backward, self._update = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        side = torch.cuda.Stream(device)
        side.wait_stream(torch.cuda.current_stream(device))
        try:
            with torch.cuda.stream(side):  # Also around the capture, which does not put the stream back if it fails.
                self._warm_up(backward, update)
                # Other threads, such as the loader's and NCCL's, may go on using the device meanwhile.
                with torch.cuda.graph(self._backward, stream=side, capture_error_mode="thread_local"):
                    self._loss = backward(self._images, self._labels)
                pool = self._backward.pool()
                with torch.cuda.graph(self._update, pool, stream=side, capture_error_mode="thread_local"):
                    update()
        finally:
            torch.cuda.current_stream(device).wait_stream(side)

    def _warm_up(self, backward: Backward, update: Callable[[], None]) -> None:
        for _ in range(WARM_UP):
            backward(self._images, self._labels)
            update()
        # A step that waits for the device cannot be captured. Found here, that does not spoil a capture.
        torch.cuda.set_sync_debug_mode("error")
        try:
            backward(self._images, self._labels)
            update()
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def backward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        self._images.copy_(images)
        self._labels.copy_(labels)
        self._backward.replay()
        return self._loss.clone()

    def update(self) -> None:
        self._update.replay()
