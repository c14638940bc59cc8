"""Choices that depend on the machine."""

import os

import torch
from torch import nn

from shards.errors import InputError
from shards.workers import keep_freed_memory


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU core(s)"


def precision_for(wanted: str, model: nn.Module, device: torch.device) -> str:
    if wanted == "auto" and (launched := os.environ.get("ACCELERATE_MIXED_PRECISION")) in ("bf16", "fp16"):
        wanted = launched
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        if wanted == "bf16" and major < 8:
            raise InputError("--precision bf16 needs an Ampere GPU or later. Use fp16.")
        return wanted if wanted != "auto" else "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    if wanted == "fp16":
        raise InputError("--precision fp16 needs a CUDA device. Use bf16 or fp32.")
    # On a CPU, bf16 is slower than fp32 where it has to be emulated, and for depthwise convolutions.
    depthwise = any(isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels for layer in model.modules())
    gains = torch.cpu._is_avx512_bf16_supported() and not depthwise
    return wanted if wanted != "auto" else "bf16" if gains else "fp32"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.float16 if precision == "fp16" else torch.bfloat16, precision != "fp32")


def tune(device: torch.device) -> None:
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    else:
        keep_freed_memory()
