"""A whole training step, optimizer included, as one CUDA graph: one launch in place of a thousand."""

import torch

from dist_train.data.feed import Batch
from dist_train.training.engine import Engine

WARM_UP = 3  # steps, in which cuDNN chooses its kernels and the optimizer makes its state


class Graphed:
    """Making one trains on `batch`, so the caller must put the weights and the optimizer's state back."""

    def __init__(self, engine: Engine, batch: Batch) -> None:
        device = batch.images.device
        self._images, self._labels = batch.images.clone(), batch.labels.clone()
        for group in engine.optimizer.param_groups:
            group["lr"] = torch.zeros((), device=device)  # A plain number would be fixed into the graph.
            if "capturable" in group:
                group["capturable"] = True
        side = torch.cuda.Stream(device)
        side.wait_stream(torch.cuda.current_stream(device))
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(side):  # Also around the capture, which does not put the stream back if it fails.
            for _ in range(WARM_UP):
                engine.plain_update(self._images, self._labels)
            torch.cuda.set_sync_debug_mode("error")  # A step that waits for the device cannot be captured.
            try:
                engine.plain_update(self._images, self._labels)
            finally:
                torch.cuda.set_sync_debug_mode("default")
            with torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
                self._loss = engine.plain_update(self._images, self._labels)
        torch.cuda.current_stream(device).wait_stream(side)

    def __call__(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        self._images.copy_(images)
        self._labels.copy_(labels)
        self._graph.replay()
        return self._loss.clone()


def leave_graph(engine: Engine) -> None:
    engine.update = engine.plain_update
    if engine.ranks.device.type == "cuda":
        torch.cuda.synchronize()  # A failed attempt may have left work on its stream.
    for group in engine.optimizer.param_groups:
        group["lr"] = 0.0
        if "capturable" in group:
            group["capturable"] = False
