"""Activation maximisation: the image that most excites an output."""

from collections.abc import Sequence

import torch

from dist_train.explaining.maps import Readout
from dist_train.models.classifier import Classifier
from dist_train.runtime.hardware import autocast, precision_for

BATCH_SIZE = 8
LEARNING_RATE = 0.05
COLOURFULNESS = 0.4  # How freely the channels may differ, against how freely they move together.


def maximise(
    model: Classifier, outputs: Sequence[int], size: int, steps: int, readout: Readout = torch.clone
) -> torch.Tensor:
    """Return an image for each of the `outputs`, found by gradient ascent on its logit, as uint8 N×3×H×W.

    Ascent on plain pixels ends in noise. So the image is a spectrum that favours low frequencies, as photos do, and it
    is shifted at random before each step (Olah, Mordvintsev and Schubert, 2017).
    """
    model.requires_grad_(False)
    batches = torch.tensor(outputs, device=model.mean.device).split(BATCH_SIZE)
    return torch.cat([_ascend(model, batch, size, steps, readout) for batch in batches])


@torch.enable_grad()
def _ascend(model: Classifier, outputs: torch.Tensor, size: int, steps: int, readout: Readout) -> torch.Tensor:
    device = outputs.device
    generator = torch.Generator().manual_seed(0)
    frequencies = _frequencies(size).to(device)
    initial = 0.01 * torch.randn(3, *frequencies.shape, 2, generator=generator)  # The last axis is real, imaginary.
    spectra = initial.repeat(len(outputs), 1, 1, 1, 1).to(device).requires_grad_()
    optimizer = torch.optim.Adam([spectra], LEARNING_RATE, maximize=True)
    precision = "bf16" if precision_for("auto", model, device) == "bf16" else "fp32"

    max_shift = size // 16
    shifts = torch.randint(-max_shift, max_shift + 1, (steps, 2), generator=generator)
    for shift in shifts.tolist():
        with autocast(precision, device):
            shifted = _render(spectra, frequencies, size).roll(shift, (2, 3))
            logits = model(shifted.contiguous(memory_format=torch.channels_last))
        optimizer.zero_grad()
        readout(logits).gather(1, outputs[:, None]).sum().backward()
        optimizer.step()
    return _render(spectra, frequencies, size).detach().round().byte().cpu()


def _frequencies(size: int) -> torch.Tensor:
    """Return the frequency of each term of an image's spectrum. The constant term's is raised from 0 to the lowest."""
    vertical = torch.fft.fftfreq(size)[:, None]
    horizontal = torch.fft.rfftfreq(size)
    return torch.hypot(vertical, horizontal).clamp(min=1 / size)


def _render(spectra: torch.Tensor, frequencies: torch.Tensor, size: int) -> torch.Tensor:
    """Turn spectra into RGB images with values from 0 to 255."""
    weighted = torch.view_as_complex(spectra) / frequencies
    channels: torch.Tensor = torch.fft.irfft2(weighted, (size, size), norm="ortho") / 4
    grey = channels.mean(dim=1, keepdim=True)
    return 255 * grey.lerp(channels, COLOURFULNESS).sigmoid()
