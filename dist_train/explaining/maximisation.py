"""Activation maximisation: the image that most excites an output."""

from collections.abc import Sequence

import torch

from dist_train.models.classifier import Classifier
from dist_train.runtime.hardware import autocast, precision_for

AT_A_TIME = 8
RATE = 0.05
COLOURFULNESS = 0.4  # How freely the channels may differ, against how freely they move together.


def maximise(model: Classifier, outputs: Sequence[int], size: int, steps: int) -> torch.Tensor:
    """uint8, N×3×H×W.

    Ascent on plain pixels ends in noise. So the image is a spectrum that favours low frequencies, as photos do, and it
    is shifted at random before each look (Olah, Mordvintsev and Schubert, 2017).
    """
    model.requires_grad_(False)
    chunks = torch.tensor(outputs, device=model.mean.device).split(AT_A_TIME)
    return torch.cat([_ascend(model, chunk, size, steps) for chunk in chunks])


@torch.enable_grad()
def _ascend(model: Classifier, outputs: torch.Tensor, size: int, steps: int) -> torch.Tensor:
    device, random = outputs.device, torch.Generator().manual_seed(0)
    frequency = torch.hypot(torch.fft.fftfreq(size)[:, None], torch.fft.rfftfreq(size)).clamp(min=1 / size).to(device)
    start = 0.01 * torch.randn(3, *frequency.shape, 2, generator=random)
    spectrum = start.repeat(len(outputs), 1, 1, 1, 1).to(device).requires_grad_()

    def images() -> torch.Tensor:
        planes = torch.fft.irfft2(torch.view_as_complex(spectrum) / frequency, (size, size), norm="ortho") / 4
        return 255 * planes.mean(dim=1, keepdim=True).lerp(planes, COLOURFULNESS).sigmoid()

    optimizer = torch.optim.Adam([spectrum], RATE, maximize=True)
    precision, reach = precision_for("auto", model, device), size // 16
    for shift in torch.randint(-reach, reach + 1, (steps, 2), generator=random).tolist():
        with autocast("bf16" if precision == "bf16" else "fp32", device):
            logits = model(images().roll(shift, (2, 3)).contiguous(memory_format=torch.channels_last))
        optimizer.zero_grad()
        logits.gather(1, outputs[:, None]).sum().backward()
        optimizer.step()
    return images().detach().round().byte().cpu()
