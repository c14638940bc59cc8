"""What the ranks send each other at every step: gradients to sum, and BatchNorm statistics to average."""

from collections.abc import Iterable

import torch
from torch import distributed, nn

from dist_train.config import RunSettings
from dist_train.runtime.ranks import Ranks
from dist_train.runtime.watchdog import Activity

ALIGNMENT = 4  # values; fused optimizers take a slower path unless each gradient starts on 16 bytes


class Exchange:
    """One flat buffer. Only `all_reduce` involves other ranks, so `pack` and `unpack` can be captured in a graph.

    Averaging the statistics at every step keeps the ranks identical. If they were averaged only for a checkpoint, the
    result would depend on when checkpoints were taken.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        statistics: Iterable[torch.Tensor],
        settings: RunSettings,
        ranks: Ranks,
    ) -> None:
        self._parameters, self._statistics, self._ranks = list(parameters), list(statistics), ranks
        self._compress = settings.compress_gradients
        self._share = len(range(ranks.rank, settings.batch_size, ranks.count)) / settings.batch_size
        members = [*self._parameters, *self._statistics]
        lengths = [-(-member.numel() // ALIGNMENT) * ALIGNMENT for member in members]
        flat = torch.zeros(sum(lengths), device=ranks.device)
        # A fused optimizer walks raw memory, so each gradient must lie in its parameter's channels-last order.
        views = [
            piece.as_strided(member.shape, member.stride())
            for piece, member in zip(flat.split(lengths), members, strict=True)
        ]
        count = len(self._parameters)
        self._gradient_views, self._statistic_views = views[:count], views[count:]
        boundary = sum(lengths[:count])
        self._flat_statistics = flat[boundary:]
        bucket = settings.bucket_mb * 2**20 // flat.element_size()
        self._compressed_buckets = flat[:boundary].split(bucket) if self._compress else ()
        exact = self._flat_statistics if self._compress else flat
        self._exact_buckets = exact.split(bucket) if len(exact) else ()

    @torch.no_grad()
    def pack(self) -> None:
        """Afterwards, the parameters' gradients are views of the buffer."""
        views, values = [*self._statistic_views], [*self._statistics]
        for parameter, view in zip(self._parameters, self._gradient_views, strict=True):
            if parameter.grad is not None:
                views.append(view)
                values.append(parameter.grad)
                parameter.grad = view
        if views:
            torch._foreach_copy_(views, values)

    def all_reduce(self) -> None:
        self._flat_statistics.mul_(self._share)
        with self._ranks.doing(Activity.IN_STEP):
            halves = [bucket.bfloat16() for bucket in self._compressed_buckets]
            sending = [distributed.all_reduce(bucket, async_op=True) for bucket in (*halves, *self._exact_buckets)]
            for work in sending:
                work.wait()
        for bucket, half in zip(self._compressed_buckets, halves, strict=True):
            bucket.copy_(half)

    @torch.no_grad()
    def unpack(self) -> None:
        if self._statistics:
            torch._foreach_copy_(self._statistics, self._statistic_views)
