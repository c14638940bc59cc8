"""Whether a command is that of a run which has begun, and what that run keeps as it began."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple

from dist_train.config import templates
from dist_train.config.recipes import TrainRequest
from dist_train.config.training import FREE_ON_RESUME, RUN_LENGTH, TrainSettings
from dist_train.data.copies import CopyGroups
from dist_train.data.splitting.splits import VERSION
from dist_train.runs.folder import RunFolder
from dist_train.runs.records import BEFORE_TASK_VERSION_2, TASK_VERSION, RunConfig
from dist_train.training.checkpoints import Checkpoints
from dist_train.training.schedule import total_steps
from shards.common.progress import log
from shards.errors import InputError, as_flag, differences

NEVER_KEPT = FREE_ON_RESUME - {"epochs"}  # These always follow today's command and today's defaults.
LEFT_TO_THE_DATA: tuple[Any, ...] = ("auto", None, [])


class FixedAtStart(NamedTuple):
    """What a run keeps from its first start, besides its settings. The defaults are those of a new run."""

    split_version: int = VERSION
    copy_groups: CopyGroups | None = None  # Those that were found in a shard set that does not record them.
    epochs_per_validation: int | None = None  # None until it is worked out.
    task_version: int = TASK_VERSION


def has_begun(run: RunFolder) -> bool:
    """Whether there is anything to lose."""
    return run.exists() and bool(Checkpoints(run.path).steps() or run.model.exists())


def fixed_at_start(run: RunFolder) -> FixedAtStart:
    if not has_begun(run):
        return FixedAtStart()
    config = run.config()
    copy_groups = CopyGroups.load(run.copies_file) if run.copies_file.exists() else None
    return FixedAtStart(config.split_version, copy_groups, config.epochs_per_validation, config.task_version)


def kept_settings(run: RunFolder, request: TrainRequest) -> dict[str, Any]:
    """What the run began with, for each setting that the user has left to us, both then and now.

    Our recipes and defaults change between releases. What the user chose is not kept but compared, by `check_same_run`.
    """
    if not has_begun(run):
        return {}
    config = run.config()
    before = config.settings
    left_to_us = request.sized & set(config.sized)
    if config.task_version == 1:
        left_to_us |= BEFORE_TASK_VERSION_2.keys() - request.chosen
    if before["recipe"].lower() == request.settings.recipe.lower():
        chosen_by_user = request.chosen | set(config.chosen)
        if config.began_before_version_3:  # The release that began it passed over edits to copies of our recipes.
            chosen_by_user -= request.edited
        left_to_us |= before.keys() - NEVER_KEPT - chosen_by_user
    kept = {name: before[name] for name in sorted(left_to_us)}
    _log_kept(kept, request.settings)
    return kept


def _log_kept(kept: Mapping[str, Any], today: TrainSettings) -> None:
    def differs(name: str) -> bool:
        if name == "epochs" and today.epochs != "auto":  # A recipe's epochs are multiplied where they are very short.
            return bool(kept[name] % today.epochs)
        return getattr(today, name) not in (kept[name], *LEFT_TO_THE_DATA)

    flags = [f"{as_flag(name)} {value}" for name, value in kept.items() if differs(name)]
    if flags:
        log.info(f"The run keeps the values that it began with, where a new one would have others: {' '.join(flags)}")


def check_same_run(run: RunFolder, settings: TrainSettings, steps: int, fingerprint: str) -> None:
    """Refuse to carry on with anything that would make this another run. It changes nothing."""
    run.require_ours()
    if not run.exists():
        return
    config = run.config()  # Even with nothing to lose, someone else's config.yaml is refused.
    if config.refitted_by:
        raise InputError(f"{run.path} was made by `facetrain refit`, and cannot be trained on. Use another --out.")
    if not has_begun(run):
        return
    before = config.settings
    now = settings.model_dump()

    def changes_in(names: Set[str]) -> list[str]:
        return differences(before, {name: value for name, value in now.items() if name in names})

    problems = changes_in(now.keys() - FREE_ON_RESUME)
    if settings.select_by == "worst_group" and not settings.balance_by:  # Then these groups choose the model.
        problems += changes_in({"by"})
    if config.data_fingerprint != fingerprint:
        problems.append(f"--data holds other shards than {before['data']} did")
    if bool(before["feature_cache"]) != bool(now["feature_cache"]):
        problems += changes_in({"feature_cache"})
    new_length = " and ".join(changes_in(RUN_LENGTH))
    if new_length and settings.schedule == "cosine" and steps != config.total_steps:
        problems.append(f"{new_length}, and a cosine schedule depends on the run's length")
    elif not problems and steps < config.total_steps:
        problems.append(f"{new_length}, and a run can be lengthened but not shortened")
    if problems:
        raise InputError(
            f"{run.path} is another run: {'; '.join(problems)}. Repeat its settings, or use another --out."
        )


def was_begun_by(run: RunFolder, request: TrainRequest, fingerprint: str, ignoring: Set[str]) -> bool:
    """Whether the user asked for the same then as now, whatever our defaults made of it."""
    if not has_begun(run):
        return False
    config = run.config()
    today = request.settings.model_dump()
    compared = request.chosen - request.sized
    if config.format_version >= 3:
        no_longer_chosen = set(config.chosen) - request.chosen - ignoring
        no_longer_sized = set(config.sized) - request.sized - (ignoring & RUN_LENGTH)
        if no_longer_chosen or no_longer_sized:
            return False
    elif request.settings.recipe.lower() not in templates.built_in("recipes"):
        # There is no telling what the user's file held then.
        compared = frozenset(name for name, value in today.items() if value not in LEFT_TO_THE_DATA)
    changes = differences(config.settings, {name: today[name] for name in compared - ignoring})
    return config.data_fingerprint == fingerprint and not changes


def would_lengthen(config: RunConfig, request: TrainRequest) -> bool:
    """Whether the run can go on to the length that is asked for, all else being the same."""
    settings, before = request.settings, config.settings
    if before["schedule"] == "cosine":
        return False
    if "epochs" in request.typed and settings.epochs != "auto":
        return total_steps(settings.epochs, config.steps_per_epoch, settings.max_steps) > config.total_steps
    if "epochs" in {*request.chosen, *config.chosen}:  # What they come to is known only once the data has been split.
        return False
    return total_steps(before["epochs"], config.steps_per_epoch, settings.max_steps) > config.total_steps
