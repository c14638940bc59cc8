"""Choosing the engine, from --engine or else from the launcher's configuration."""

import importlib.util
import os
from typing import Any

from dist_train.config import TrainSettings
from dist_train.models.classifier import Classifier
from dist_train.ranks import Ranks
from dist_train.training.ddp import DdpEngine
from dist_train.training.engine import Engine, State
from shards.errors import InputError

ZERO: dict[str, dict[str, Any]] = {
    "zero1": {"stage": 1},
    "zero2": {"stage": 2},
    "zero2-offload": {"stage": 2, "offload_optimizer": {"device": "cpu"}},
    "zero3": {"stage": 3},
}
BUCKETS = {"reduce_bucket_size": 25_000_000}  # elements; the default of 500 million is sized for language models


def zero_settings(settings: TrainSettings, ranks: Ranks) -> dict[str, Any] | None:
    """The `zero_optimization` to use, or None for DDP."""
    plain = settings.engine == "ddp" or (settings.engine == "auto" and not ranks.launched_for_deepspeed)
    if settings.compress_gradients and not (plain and ranks.device.type == "cuda"):
        raise InputError("--compress-gradients works only under DDP on CUDA.")
    if plain:
        return None
    if not importlib.util.find_spec("deepspeed"):
        raise InputError("DeepSpeed is not installed. Install facetrain's `deepspeed` extra, or use --engine ddp.")
    if "LOCAL_RANK" not in os.environ:
        raise InputError("DeepSpeed needs a launcher: accelerate launch --config_file launch/zero2.yaml, or sbatch.")
    return BUCKETS | (ZERO.get(settings.engine) or _from_launcher())


def _from_launcher() -> dict[str, Any]:
    from accelerate import DeepSpeedPlugin

    config = DeepSpeedPlugin(zero3_init_flag=False).deepspeed_config
    mixed = [name for name in ("fp16", "bf16") if config.get(name, {}).get("enabled") is True]
    set_twice = [name for name in ("optimizer", "scheduler", "gradient_clipping") if config.get(name, "auto") != "auto"]
    if config.get("gradient_accumulation_steps", 1) not in (1, "auto"):
        set_twice.append("gradient_accumulation_steps")
    if names := set_twice + mixed:
        raise InputError(
            f"The DeepSpeed configuration sets {', '.join(names)}, which is the recipe's business. Remove it there, "
            "and use --optimizer, --lr, --clip-norm, --accumulation or --precision."
        )
    zero = {key: value for key, value in config.get("zero_optimization", {}).items() if value != "auto"}
    if zero.get("stage") not in (1, 2, 3):
        raise InputError("The DeepSpeed configuration must have ZeRO stage 1, 2 or 3. Without ZeRO, use --engine ddp.")
    return zero


def describe(zero: dict[str, Any] | None) -> str:
    if not zero:
        return "DDP"
    offloads = zero.get("offload_optimizer", {}).get("device", "none") != "none"
    return f"DeepSpeed ZeRO-{zero['stage']}{' with offload' * offloads}"


def make_engine(
    model: Classifier, settings: TrainSettings, ranks: Ranks, state: State | None, zero: dict[str, Any] | None
) -> Engine:
    if not zero:
        return DdpEngine(model, settings, ranks, state)
    os.environ["DS_ACCELERATOR"] = ranks.device.type
    from dist_train.training.zero import ZeroEngine

    return ZeroEngine(model, settings, ranks, state, zero)
