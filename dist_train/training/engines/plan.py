"""How a run's steps are taken. The main rank decides, and every rank builds the same step from its decision."""

import importlib.util
import os
from typing import Any, NamedTuple

from dist_train.config.training import StepSettings
from dist_train.runtime.hardware import precision_for
from dist_train.runtime.ranks import Ranks
from dist_train.tasks.task import TrainingTask
from shards.errors import InputError

LEAST_FOR_BATCHNORM = 4  # samples in one pass
SYNCHRONISE_BELOW = 8
ZERO: dict[str, dict[str, Any]] = {
    "zero1": {"stage": 1},
    "zero2": {"stage": 2},
    "zero2-offload": {"stage": 2, "offload_optimizer": {"device": "cpu"}},
    "zero3": {"stage": 3},
}
BUCKETS = {"reduce_bucket_size": 25_000_000}  # elements; the default of 500 million is sized for language models


class StepPlan(NamedTuple):
    """The choices that depend on the machine. A run may make others when it resumes."""

    loader: str
    precision: str
    zero: dict[str, Any] | None = None  # DeepSpeed's `zero_optimization`, or None for plain data parallelism.
    sync_batchnorm: bool = False
    compile: bool = False
    cuda_graph: bool = False

    def engine_name(self) -> str:
        if not self.zero:
            return "DDP"
        name = f"DeepSpeed ZeRO-{self.zero['stage']}"
        offloads = self.zero.get("offload_optimizer", {}).get("device", "none") != "none"
        return f"{name} with offload" if offloads else name


def plain_plan(task: TrainingTask, settings: StepSettings, loader: str, ranks: Ranks) -> StepPlan:
    """The plan before any speed-up has been tried."""
    zero = _zero_settings(settings, ranks)
    precision = precision_for(settings.precision, task, ranks.device)
    if zero and precision == "fp16":
        raise InputError("With DeepSpeed, use --precision bf16 or fp32. fp16 works with --engine ddp.")
    has_batchnorm = bool(task.batchnorm_layers())
    pooled = needs_sync_batchnorm(settings, ranks.count, ranks.device.type, has_batchnorm=has_batchnorm)
    return StepPlan(loader, precision, zero, pooled)


def needs_sync_batchnorm(settings: StepSettings, ranks: int, device: str, *, has_batchnorm: bool) -> bool:
    """Whether the ranks must pool BatchNorm's statistics. Refuses shares that are too small to do anything with."""
    batch, passes = settings.batch_size, settings.accumulation
    share = batch // (ranks * passes)  # The samples of one pass on one rank.
    if not share:
        raise InputError(f"A batch of {batch} cannot be cut into {passes} pass(es) on each of {ranks} rank(s).")
    if not has_batchnorm:
        return False
    can_pool = device == "cuda" and ranks > 1
    normalised_together = share * ranks if can_pool else share
    if normalised_together < LEAST_FOR_BATCHNORM:
        raise _too_few_for_batchnorm(batch, passes, ranks, can_pool=can_pool)
    return can_pool and share < SYNCHRONISE_BELOW


def _too_few_for_batchnorm(batch: int, passes: int, ranks: int, *, can_pool: bool) -> InputError:
    pieces = passes if can_pool else passes * ranks
    message = f"BatchNorm needs {LEAST_FOR_BATCHNORM} samples at a time, and would get {batch // pieces}. "
    if ranks > 1 and not can_pool:
        message += "SyncBatchNorm needs CUDA. "
    message += f"Use --batch-size {LEAST_FOR_BATCHNORM * pieces} or more"
    most_pieces = batch // LEAST_FOR_BATCHNORM
    if most_pieces:
        what = "--accumulation" if can_pool else "ranks × --accumulation"
        message += f", or keep {what} at {most_pieces} or less"
    return InputError(f"{message}.")


def _zero_settings(settings: StepSettings, ranks: Ranks) -> dict[str, Any] | None:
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
    names = set_twice + mixed
    if names:
        raise InputError(
            f"The DeepSpeed configuration sets {', '.join(names)}, which is the recipe's business. Remove it there, "
            "and use --optimizer, --lr, --clip-norm, --accumulation or --precision."
        )
    zero = {key: value for key, value in config.get("zero_optimization", {}).items() if value != "auto"}
    if zero.get("stage") not in (1, 2, 3):
        raise InputError("The DeepSpeed configuration must have ZeRO stage 1, 2 or 3. Without ZeRO, use --engine ddp.")
    return zero
