"""Choosing between the CPU and DALI decoders. DALI is used only once its pixels are seen to match the CPU's."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
import torch

from dist_train.data.augment import PixelPlan, RandomCrop
from dist_train.data.decode.cpu import CpuDecoder, Overlapped
from dist_train.data.storage.jpegs import Jpegs
from shards.common.progress import log
from shards.common.workers import ordered_map
from shards.errors import FacetrainError, InputError, one_line

TOLERANCE = 4.0  # The mean absolute difference in any one image, out of 255. Missing noise alone would make it 9.
CLEARLY_FASTER = 1.25
ProbeBatch = tuple[Sequence[bytes], PixelPlan]


class Decoder(Protocol):
    """Turns a batch's JPEGs into its images, in two stages."""

    name: str
    threads: int

    def decode(self, jpegs: Jpegs, plan: PixelPlan, crop: RandomCrop | None = None) -> Any:
        """Called in a background thread."""

    def deliver(self, decoded: Any) -> torch.Tensor:
        """N×H×W×3 uint8 on the device. Called in the thread that uses the batch."""


def difference(one: Decoder, other: Decoder, jpegs: Sequence[bytes], plan: PixelPlan) -> float:
    """The mean absolute difference of the image on which two decoders agree least."""
    first, second = (decoder.deliver(decoder.decode(Jpegs.of(jpegs), plan)).cpu().float() for decoder in (one, other))
    return float((first - second).abs().mean(dim=(1, 2, 3)).max())


def rate(decoder: Decoder, jpegs: Sequence[bytes], plan: PixelPlan, batch_size: int) -> float:
    """Images a second, over a moment's worth of full batches."""
    places = np.arange(batch_size) % len(jpegs)
    batch = Jpegs.of([jpegs[place] for place in places.tolist()]), PixelPlan._make(column[places] for column in plan)
    with ThreadPoolExecutor(decoder.threads) as pool:
        for count in (decoder.threads, 2 * decoder.threads + 4):  # The first round only warms it up.
            start = time.perf_counter()
            for decoded in ordered_map(pool, lambda _: decoder.decode(*batch), range(count), decoder.threads):
                last = decoder.deliver(decoded)
            last[0].cpu()
    return count * batch_size / (time.perf_counter() - start)


def choose_decoder(
    wanted: str, cpu: CpuDecoder, size: int, device: torch.device, batch_size: int, load_trial: Callable[[], ProbeBatch]
) -> Decoder:
    if wanted != "dali" and device.type != "cuda":
        if wanted == "auto":
            log.info("Using the CPU loader, since DALI gains only on a CUDA device.")
        return cpu
    trial = load_trial()
    if wanted == "dali":
        return checked_dali(cpu, size, device, batch_size, trial)
    if wanted == "cpu":
        return _overlapping(cpu, device, trial)
    try:
        dali = checked_dali(cpu, size, device, batch_size, trial)
    except FacetrainError as reason:
        log.warning(f"Using the CPU loader. {reason}")
        return _overlapping(cpu, device, trial)
    return faster(dali, _overlapping(cpu, device, trial), trial, batch_size)


def _overlapping(cpu: CpuDecoder, device: torch.device, trial: ProbeBatch) -> Decoder:
    try:
        if difference(cpu, overlapped := Overlapped(cpu, device), *trial) == 0:
            return overlapped
        reason = "the pixels differed"
    except RuntimeError as error:
        reason = str(error)
    log.warning(f"Copies to the GPU will not overlap its work, since a trial of that failed: {reason}")
    return cpu


def faster(dali: Decoder, cpu: Decoder, trial: ProbeBatch, batch_size: int) -> Decoder:
    """DALI wins a close race, since it leaves the cores to the training loop."""
    rates = [rate(decoder, *trial, min(batch_size, 256)) for decoder in (dali, cpu)]
    winner = cpu if rates[1] > CLEARLY_FASTER * rates[0] else dali
    log.info(
        "Using the {} loader. In a trial, DALI made {:,.0f} images/s and the CPU {:,.0f}.".format(winner.name, *rates)
    )
    return winner


def dali_extra() -> str:
    """The extra whose CUDA version is torch's."""
    return "dali-cuda130" if (torch.version.cuda or "").startswith("13") else "dali"


def checked_dali(cpu: CpuDecoder, size: int, device: torch.device, batch_size: int, trial: ProbeBatch) -> Decoder:
    try:
        from dist_train.data.decode.dali import DaliDecoder
    except ImportError as error:
        raise InputError(f"DALI cannot be imported ({error}). Install facetrain's `{dali_extra()}` extra.") from None
    try:
        dali = DaliDecoder(size, device, cpu.threads, batch_size, cpu.processes)
        gap = difference(cpu, dali, *trial)
    except Exception as error:  # DALI has no exception class of its own.
        raise FacetrainError(f"DALI failed on {device}: {one_line(error)}") from None
    if gap > TOLERANCE:
        raise FacetrainError(
            f"DALI's pixels are up to {gap:.1f} of 255 from the CPU loader's, and the limit is {TOLERANCE}."
        )
    return dali
