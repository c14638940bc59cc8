"""Choosing between the CPU and DALI decoders. DALI is used only once its pixels are seen to match the CPU's."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch

from dist_train.data.augment import Plan
from dist_train.data.cpu import CpuDecoder
from shards.errors import Failure, InputError
from shards.progress import log

TOLERANCE = 4.0  # The mean absolute difference in any one image, out of 255. Missing noise alone would make it 9.


class Decoder(Protocol):
    name: str
    threads: int

    def decode(self, jpegs: Sequence[bytes], plan: Plan) -> Any:
        """Called in a background thread."""

    def deliver(self, decoded: Any) -> torch.Tensor:
        """N×H×W×3 uint8 on the device. Called in the thread that uses the batch."""


def difference(one: Decoder, other: Decoder, jpegs: Sequence[bytes], plan: Plan) -> float:
    """The mean absolute difference of the image on which two decoders agree least."""
    first, second = (decoder.deliver(decoder.decode(jpegs, plan)).cpu().float() for decoder in (one, other))
    return float((first - second).abs().mean(dim=(1, 2, 3)).max())


def choose_decoder(
    wanted: str, size: int, device: torch.device, threads: int, batch_size: int, trial: tuple[Sequence[bytes], Plan]
) -> Decoder:
    cpu = CpuDecoder(size, device, threads)
    if wanted == "cpu":
        return cpu
    if wanted == "auto" and device.type != "cuda":
        log.info("Using the CPU loader, since DALI gains only on a CUDA device.")
        return cpu
    try:
        return checked_dali(cpu, size, device, batch_size, trial)
    except Failure as reason:
        if wanted == "dali":
            raise
        log.warning(f"Using the CPU loader. {reason}")
        return cpu


def dali_extra() -> str:
    """The extra whose CUDA version is torch's."""
    return "dali-cuda130" if (torch.version.cuda or "").startswith("13") else "dali"


def checked_dali(
    cpu: CpuDecoder, size: int, device: torch.device, batch_size: int, trial: tuple[Sequence[bytes], Plan]
) -> Decoder:
    try:
        from dist_train.data.dali import DaliDecoder
    except ImportError as error:
        raise InputError(f"DALI cannot be imported ({error}). Install facetrain's `{dali_extra()}` extra.") from None
    try:
        dali = DaliDecoder(size, device, cpu.threads, batch_size)
        gap = difference(cpu, dali, *trial)
    except Exception as error:  # DALI has no exception class of its own.
        raise Failure(f"DALI failed on {device}: {' '.join(str(error).split())[:500]}") from None
    if gap > TOLERANCE:
        raise Failure(f"DALI's pixels are up to {gap:.1f} of 255 from the CPU loader's, and the limit is {TOLERANCE}.")
    return dali
