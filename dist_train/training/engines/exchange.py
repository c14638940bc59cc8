"""What the ranks send each other at every step: gradients to sum, and BatchNorm statistics to average."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import distributed, nn

from dist_train.config.training import StepSettings
from dist_train.runtime.ranks import Ranks
from dist_train.runtime.watchdog import Activity

ALIGNMENT = 4  # values; fused optimizers take a slower path unless each gradient starts on 16 bytes


class Exchange:
    """Sums the gradients and averages the statistics over the ranks, through one flat buffer.

    A step calls `pack`, `all_reduce` and `unpack` in turn. Only `all_reduce` involves other ranks, so the other two can
    be captured in a graph.

    Averaging the statistics at every step keeps the ranks identical. If they were averaged only for a checkpoint, the
    result would depend on when checkpoints were taken.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        statistics: Iterable[torch.Tensor],
        settings: StepSettings,
        ranks: Ranks,
    ) -> None:
        self._parameters = list(parameters)
        self._statistics = list(statistics)
        self._ranks = ranks
        local_batch_size = len(range(ranks.rank, settings.batch_size, ranks.count))
        self._batch_share = local_batch_size / settings.batch_size  # This rank's weight in the average.

        # The buffer holds the gradients, and then the statistics.
        gradient_length = sum(_aligned_length(parameter) for parameter in self._parameters)
        statistic_length = sum(_aligned_length(statistic) for statistic in self._statistics)
        flat = torch.zeros(gradient_length + statistic_length, device=ranks.device)
        flat_gradients = flat[:gradient_length]
        self._flat_statistics = flat[gradient_length:]
        self._gradient_views = _views_like(self._parameters, flat_gradients)
        self._statistic_views = _views_like(self._statistics, self._flat_statistics)

        # The buffer is sent in buckets. Gradients may travel as bfloat16, but statistics never do.
        bucket_length = settings.bucket_mb * 2**20 // flat.element_size()
        self._compressed_buckets: Sequence[torch.Tensor] = ()
        exact = flat
        if settings.compress_gradients:
            self._compressed_buckets = flat_gradients.split(bucket_length)
            exact = self._flat_statistics
        self._exact_buckets = exact.split(bucket_length) if len(exact) else ()

    @torch.no_grad()
    def pack(self) -> None:
        """Copy the statistics and the gradients into the buffer. Afterwards, the gradients are views of it."""
        destinations = list(self._statistic_views)
        sources = list(self._statistics)
        for parameter, view in zip(self._parameters, self._gradient_views, strict=True):
            if parameter.grad is not None:
                destinations.append(view)
                sources.append(parameter.grad)
                parameter.grad = view
        if destinations:
            torch._foreach_copy_(destinations, sources)

    def all_reduce(self) -> None:
        """Sum the buffer over the ranks, with each rank's statistics weighted by its share of the batch."""
        self._flat_statistics.mul_(self._batch_share)
        with self._ranks.doing(Activity.IN_STEP):
            compressed = [bucket.bfloat16() for bucket in self._compressed_buckets]
            pending = [distributed.all_reduce(bucket, async_op=True) for bucket in (*compressed, *self._exact_buckets)]
            for work in pending:
                work.wait()
        for bucket, summed in zip(self._compressed_buckets, compressed, strict=True):
            bucket.copy_(summed)

    @torch.no_grad()
    def unpack(self) -> None:
        """Copy the averaged statistics back to the model. The gradients are in place already."""
        if self._statistics:
            torch._foreach_copy_(self._statistics, self._statistic_views)


def _aligned_length(tensor: torch.Tensor) -> int:
    return math.ceil(tensor.numel() / ALIGNMENT) * ALIGNMENT


def _views_like(tensors: Sequence[torch.Tensor], flat: torch.Tensor) -> list[torch.Tensor]:
    """Cut `flat` into aligned views, each with the shape and the strides of one of the `tensors`.

    A fused optimizer walks raw memory, so each gradient must lie in its parameter's channels-last order.
    """
    pieces = flat.split([_aligned_length(tensor) for tensor in tensors])
    return [piece.as_strided(tensor.shape, tensor.stride()) for piece, tensor in zip(pieces, tensors, strict=True)]
