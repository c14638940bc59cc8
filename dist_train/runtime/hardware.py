"""Choices that depend on the machine: the device, the precision and the batch size for inference."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import torch
from torch import nn

from dist_train.runtime.gpus import cpu_was_asked_for, sign_of_gpus
from dist_train.runtime.process import keeping_freed_memory, shared_by_threads
from shards.errors import InputError

CUDA_REMEDY = "Install a torch build for this driver's CUDA version, and check CUDA_VISIBLE_DEVICES."
VOLTA, AMPERE = 7, 8  # The major numbers of their compute capabilities.
CPU_INFERENCE_BATCH = 64
GPU_INFERENCE_PIXELS = 128 * 256**2  # in a batch
GPU_INFERENCE_BATCHES = (16, 1024)  # the smallest and the largest


def unusable_gpus() -> str | None:
    """What is wrong, if there are GPUs that torch cannot use and the CPU was not asked for."""
    if cpu_was_asked_for() or torch.cuda.is_available():
        return None
    sign = sign_of_gpus()
    if not sign:
        return None
    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
    return f"{sign}, but torch {torch.__version__} ({build}) can use none"


def uses_cuda() -> bool:
    """Whether work goes to a GPU. It refuses to let the CPU stand in for GPUs that were granted."""
    if reason := unusable_gpus():
        raise InputError(
            f"Not using the CPU in place of a GPU: {reason}. {CUDA_REMEDY} `facetrain doctor` tries each part. "
            "To use the CPU all the same, set ACCELERATE_USE_CPU=true."
        )
    return not cpu_was_asked_for() and torch.cuda.is_available()


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if uses_cuda() else torch.device("cpu")


def device_named(name: str | torch.device | None) -> torch.device:
    """The device that a user asks for, or else the default one."""
    try:
        return torch.device(name) if name else default_device()
    except RuntimeError:
        raise InputError(f"There is no device {name!r}. Give one such as 'cpu', 'cuda' or 'cuda:1'.") from None


def inference_batch_size(image_size: int, device: torch.device) -> int:
    """Enough images to keep a GPU busy in a few gigabytes. A CPU gains nothing from more than a few dozen."""
    if device.type != "cuda":
        return CPU_INFERENCE_BATCH
    smallest, largest = GPU_INFERENCE_BATCHES
    fitting = max(smallest, min(largest, GPU_INFERENCE_PIXELS // image_size**2))
    return 1 << (fitting.bit_length() - 1)


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU core(s)"


def precision_for(wanted: str, model: nn.Module, device: torch.device) -> str:
    """Resolve --precision to `fp32`, `bf16` or `fp16`, or refuse one that the device lacks."""
    launchers_choice = os.environ.get("ACCELERATE_MIXED_PRECISION")
    if wanted == "auto" and launchers_choice in ("bf16", "fp16"):
        wanted = launchers_choice
    return _gpu_precision(wanted, device) if device.type == "cuda" else _cpu_precision(wanted, model)


def _gpu_precision(wanted: str, device: torch.device) -> str:
    generation = torch.cuda.get_device_capability(device)[0]
    if wanted == "bf16" and generation < AMPERE:
        raise InputError("--precision bf16 needs an Ampere GPU or later. Use fp16.")
    if wanted != "auto":
        return wanted
    if generation >= AMPERE:
        return "bf16"
    return "fp16" if generation == VOLTA else "fp32"


def _cpu_precision(wanted: str, model: nn.Module) -> str:
    if wanted == "fp16":
        raise InputError("--precision fp16 needs a CUDA device. Use bf16 or fp32.")
    if wanted != "auto":
        return wanted
    # On a CPU, bf16 is slower than fp32 where it has to be emulated, and for depthwise convolutions.
    convolutions = (layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    has_depthwise = any(layer.groups == layer.in_channels for layer in convolutions)
    return "bf16" if torch.cpu._is_avx512_bf16_supported() and not has_depthwise else "fp32"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.float16 if precision == "fp16" else torch.bfloat16, precision != "fp32")


@shared_by_threads
@contextmanager
def _tuned_torch() -> Iterator[None]:
    on_gpu = torch.cuda.is_available() and not cpu_was_asked_for()
    was_benchmarking = torch.backends.cudnn.benchmark
    if on_gpu:
        torch.backends.cudnn.benchmark = True
    try:
        with torch.random.fork_rng(devices=[]), nullcontext() if on_gpu else keeping_freed_memory():
            yield
    finally:
        torch.backends.cudnn.benchmark = was_benchmarking


@shared_by_threads
@contextmanager
def _float32_by_default() -> Iterator[None]:
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(dtype)


@contextmanager
def usual_torch_modes() -> Iterator[None]:
    """Set aside the caller's default dtype and gradient mode, which must not change a result."""
    # Autocast cannot be set aside: within any outer block it keeps its copies of the weights, which would go stale.
    if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
        raise InputError("Call facetrain outside torch.autocast. For mixed precision in training, set --precision.")
    with _float32_by_default(), torch.inference_mode(False), torch.enable_grad():
        yield


@contextmanager
def tuned_for(device: torch.device) -> Iterator[torch.device]:
    """Set torch and the allocator up for speed. Afterwards they are as they were, random generators included."""
    with usual_torch_modes(), _tuned_torch(), ExitStack() as stack:
        if device.type == "cuda":
            stack.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(device), device)
        yield device
