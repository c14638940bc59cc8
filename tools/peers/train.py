"""The training script that people write for themselves: Accelerate, WebDataset and torchvision."""

from collections.abc import Iterator
from pathlib import Path

import torch
import torchvision
from accelerate import Accelerator

from shards.common.workers import cores
from tools.peers.load import webdataset

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


def steps(folder: Path, backbone: str, size: int, batch_size: int, options: set[str]) -> Iterator[int]:
    """Train without end, and yield the number of images after each step.

    With no `options` all is at its default. They are `tuned` (channels-last, fused), `bf16` and `compile`.
    """
    tuned = "tuned" in options
    accelerator = Accelerator(mixed_precision="bf16" if "bf16" in options else "no")
    device = accelerator.device
    layout = torch.channels_last if tuned else torch.contiguous_format
    torch.backends.cudnn.benchmark = tuned
    model = torchvision.models.get_model(backbone, num_classes=4).to(device, memory_format=layout)
    optimizer = torch.optim.Adam(model.parameters(), 1e-5, weight_decay=5e-5, fused=tuned or None)
    model, optimizer = accelerator.prepare(model, optimizer)
    if "compile" in options:
        model = torch.compile(model, mode="reduce-overhead" if device.type == "cuda" else None)
    mean = 255 * torch.tensor(MEAN, device=device).view(3, 1, 1)
    std = 255 * torch.tensor(STD, device=device).view(3, 1, 1)
    for images, labels in webdataset(folder, size, batch_size, cores(), device.type):
        logits = model(((images - mean) / std).contiguous(memory_format=layout))
        accelerator.backward(torch.nn.functional.cross_entropy(logits, labels))
        optimizer.step()
        optimizer.zero_grad()
        yield len(images)
