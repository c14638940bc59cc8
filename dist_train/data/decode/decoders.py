"""Choosing between the CPU and DALI decoders. DALI is used only once its pixels are seen to match the CPU's."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from dist_train.data.augment.plan import PixelPlan
from dist_train.data.decode.cpu import CpuDecoder, OverlappedDecoder
from dist_train.data.storage.jpegs import Jpegs
from shards.common.progress import log
from shards.common.workers import ordered_map
from shards.errors import FacetrainError, InputError, one_line

TOLERANCE = 4.0  # The mean absolute difference in any one image, out of 255. Missing noise alone would make it 9.
CLEARLY_FASTER = 1.25
LARGEST_TIMED_BATCH = 256


class Decoder(Protocol):
    """Turns a batch's JPEGs into its images, in two stages."""

    name: str
    threads: int

    def decode(self, jpegs: Jpegs, plan: PixelPlan) -> Any:
        """Do the work, in a background thread."""

    def deliver(self, decoded: Any) -> torch.Tensor:
        """Return N×H×W×3 uint8 on the device, in the thread that uses the batch."""


class ProbeBatch(NamedTuple):
    """A few samples with frequent augmentation, on which decoders are compared."""

    jpegs: Sequence[bytes]
    plan: PixelPlan


def choose_decoder(wanted: str, cpu: CpuDecoder, batch_size: int, load_probe: Callable[[], ProbeBatch]) -> Decoder:
    """The decoder for a value of --loader. The probe is loaded only if there is something to check."""
    if wanted != "dali" and cpu.device.type != "cuda":
        if wanted == "auto":
            log.info("Using the CPU loader, since DALI gains only on a CUDA device.")
        return cpu
    probe = load_probe()
    if wanted == "dali":
        return checked_dali(cpu, batch_size, probe)
    if wanted == "cpu":
        return _overlapped_if_sound(cpu, probe)
    try:
        dali = checked_dali(cpu, batch_size, probe)
    except FacetrainError as reason:
        log.warning(f"Using the CPU loader. {reason}")
        return _overlapped_if_sound(cpu, probe)
    return faster(dali, _overlapped_if_sound(cpu, probe), probe, batch_size)


def checked_dali(cpu: CpuDecoder, batch_size: int, probe: ProbeBatch) -> Decoder:
    """A DALI decoder, or an error if it cannot be had or its pixels differ from the CPU's."""
    try:
        from dist_train.data.decode.dali import DaliDecoder
    except ImportError as error:
        raise InputError(f"DALI cannot be imported ({error}). Install facetrain's `{dali_extra()}` extra.") from None
    try:
        dali = DaliDecoder(cpu, batch_size, probe.plan)
        gap = difference(cpu, dali, probe)
    except Exception as error:  # DALI has no exception class of its own.
        raise FacetrainError(f"DALI failed on {cpu.device}: {one_line(error)}") from None
    if gap > TOLERANCE:
        raise FacetrainError(
            f"DALI's pixels are up to {gap:.1f} of 255 from the CPU loader's, and the limit is {TOLERANCE}."
        )
    return dali


def dali_extra() -> str:
    """The extra whose CUDA version is torch's."""
    return "dali-cuda130" if (torch.version.cuda or "").startswith("13") else "dali"


def _overlapped_if_sound(cpu: CpuDecoder, probe: ProbeBatch) -> Decoder:
    try:
        overlapped = OverlappedDecoder(cpu)
        if difference(cpu, overlapped, probe) == 0:
            return overlapped
        reason = "the pixels differed"
    except RuntimeError as error:
        reason = str(error)
    log.warning(f"Copies to the GPU will not overlap its work, since a trial of that failed: {reason}")
    return cpu


def difference(one: Decoder, other: Decoder, probe: ProbeBatch) -> float:
    """The mean absolute difference of the image on which two decoders agree least."""

    def images(decoder: Decoder) -> torch.Tensor:
        return decoder.deliver(decoder.decode(Jpegs.of(probe.jpegs), probe.plan)).cpu().float()

    return float((images(one) - images(other)).abs().mean(dim=(1, 2, 3)).max())


def faster(dali: Decoder, cpu: Decoder, probe: ProbeBatch, batch_size: int) -> Decoder:
    """Time both. DALI wins a close race, since it leaves the cores to the training loop."""
    batch_size = min(batch_size, LARGEST_TIMED_BATCH)
    dali_rate = images_per_second(dali, probe, batch_size)
    cpu_rate = images_per_second(cpu, probe, batch_size)
    winner = cpu if cpu_rate > CLEARLY_FASTER * dali_rate else dali
    log.info(
        f"Using the {winner.name} loader. In a trial, DALI made {dali_rate:,.0f} images/s and the CPU {cpu_rate:,.0f}."
    )
    return winner


def images_per_second(decoder: Decoder, probe: ProbeBatch, batch_size: int) -> float:
    """Measured over a moment's worth of full batches."""
    samples = np.arange(batch_size) % len(probe.jpegs)
    jpegs = Jpegs.of([probe.jpegs[sample] for sample in samples.tolist()])
    plan = probe.plan.take(samples)

    with ThreadPoolExecutor(decoder.threads) as pool:

        def seconds_for(batches: int) -> float:
            start = time.perf_counter()
            for decoded in ordered_map(pool, lambda _: decoder.decode(jpegs, plan), range(batches), decoder.threads):
                images = decoder.deliver(decoded)
            images[0].cpu()  # Waits for the device.
            return time.perf_counter() - start

        seconds_for(decoder.threads)  # To warm it up.
        timed_batches = 2 * decoder.threads + 4
        return timed_batches * batch_size / seconds_for(timed_batches)
