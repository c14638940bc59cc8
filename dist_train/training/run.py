"""A run's folder: whose it is, whether it may be resumed with these settings, and its log of metrics."""

import json
from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from dist_train.config import FREE_ON_RESUME, LENGTH, NO_SPLIT, Choices, TrainSettings, recipes
from dist_train.data.copies import CopyGroups
from dist_train.data.loader import SplitRules
from dist_train.models.store import MODEL, SEEN, StoredModel
from dist_train.provenance.seen import SeenRecord
from dist_train.reporting.report import run_content
from dist_train.training.checkpoints import Checkpoints
from dist_train.training.engines.plan import StepPlan
from dist_train.training.initial_weights import earlier_model
from dist_train.training.schedule import Schedule
from dist_train.training.setup import Job, Precedent
from shards.common import files, locks, owned
from shards.common.options import validated
from shards.common.owned import OnConflict
from shards.common.progress import log
from shards.errors import InputError, differences

FORMAT_VERSION = 3
CONFIG, METRICS, RESULT, TEST, LOCK = "config.yaml", "metrics.jsonl", "result.json", "test", ".lock"
INHERITED, COPIES = "inherited-seen.safetensors", "copies.safetensors"
NEVER_KEPT = FREE_ON_RESUME - {"epochs"}
LEFT_OPEN: tuple[Any, ...] = ("auto", None, [])  # Values that the data fills in.


def _upgrade(config: dict[str, Any]) -> None:
    """From versions 1 and 2, which validated on all of a carved part, trained all layers alike, and
    did not record what the user had chosen.
    """
    config["settings"] |= {"val_images": 0, "val_split": NO_SPLIT, "fit_backbone": False, "layer_decay": 1.0}
    config |= {"split_version": 1, "epochs_per_validation": None}
    config["sized"] = ["val_images"]
    # No recipe of ours gave these, so a command that leaves them out is that of another run.
    config["chosen"] = ["label", "seed", "weights", "face_ratio", "train_splits", "test_split"]


class RunFolder:
    """Only the main rank writes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.checkpoints = Checkpoints(folder)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        folder = self.folder
        self._require_ours()
        folder.mkdir(parents=True, exist_ok=True)
        with locks.claim(folder / LOCK, str(folder)):
            yield

    def _require_ours(self) -> None:
        if not (self.folder / CONFIG).is_file():
            files.require_empty(self.folder, "run", but=[LOCK])

    def config(self) -> dict[str, Any]:
        path = self.folder / CONFIG
        try:
            config: dict[str, Any] = yaml.safe_load(path.read_bytes())
            files.check_version(path, config["format_version"], FORMAT_VERSION)
            if config["format_version"] < 3:
                _upgrade(config)
            config["settings"] = validated(TrainSettings, config["settings"], f"{path}: ").model_dump()
        except (yaml.YAMLError, KeyError, TypeError):
            raise InputError(f"{path} is not that of a facetrain run. Restore it, or choose another --out.") from None
        return config

    def has_begun(self) -> bool:
        """Whether there is anything to lose."""
        return (self.folder / CONFIG).exists() and bool(self.checkpoints.steps() or (self.folder / MODEL).exists())

    def was_begun_by(self, now: TrainSettings, choices: Choices, fingerprint: str, free: Set[str]) -> bool:
        """Whether the user asked for the same then as now, but for the `free` settings, whatever we made of it."""
        if not self.has_begun():
            return False
        config, today = self.config(), now.model_dump()
        compared = choices.chosen - choices.sized
        if config["format_version"] >= 3:
            if set(config["chosen"]) - choices.chosen - free or set(config["sized"]) - choices.sized:
                return False
        elif now.recipe.lower() not in recipes():  # There is no telling what the user's file held.
            compared = {name for name, value in today.items() if value not in LEFT_OPEN}
        found = differences(config["settings"], {name: today[name] for name in compared - free})
        return config["data_fingerprint"] == fingerprint and not found

    def kept_settings(self, now: TrainSettings, choices: Choices) -> dict[str, Any]:
        """What the run began with, for each setting that the user has left to us, both then and now.

        Our recipes and defaults change between releases. What the user chose is not kept but compared, by `check`.
        """
        if not self.has_begun():
            return {}
        config, today = self.config(), now.model_dump()
        before = config["settings"]
        ours = choices.sized & set(config["sized"])
        if before["recipe"].lower() == now.recipe.lower():
            theirs = choices.chosen | set(config["chosen"])
            if config["split_version"] == 1:  # The release that began it passed over edits to copies of our recipes.
                theirs -= choices.edited
            ours |= before.keys() - NEVER_KEPT - theirs
        kept = {name: before[name] for name in sorted(ours)}
        if before["epochs"] % now.epochs == 0:  # Very short epochs are counted in multiples.
            today["epochs"] = before["epochs"]
        if changed := [name for name in kept if today[name] not in (kept[name], *LEFT_OPEN)]:
            listed = " ".join(f"--{name.replace('_', '-')} {kept[name]}" for name in changed)
            log.info(f"The run keeps the values that it began with, where a new one would have others: {listed}")
        return kept

    def precedent(self) -> Precedent:
        if not self.has_begun():
            return Precedent()
        config, path = self.config(), self.folder / COPIES
        rules = SplitRules(config["split_version"], CopyGroups.load(path) if path.exists() else None)
        return Precedent(rules, config["epochs_per_validation"])

    def check(self, schedule: Schedule, fingerprint: str) -> None:
        """Refuse to carry on with anything that would make this another run. Changes nothing."""
        self._require_ours()
        if not (self.folder / CONFIG).exists():
            return
        config = self.config()  # Even with nothing to lose, someone else's config.yaml is refused.
        if not self.has_begun():
            return
        now = schedule.settings.model_dump()
        found = differences(config["settings"], {name: now[name] for name in now if name not in FREE_ON_RESUME})
        if config["data_fingerprint"] != fingerprint:
            found.append(f"--data holds other shards than {config['settings']['data']} did")
        if bool(config["settings"]["feature_cache"]) != bool(now["feature_cache"]):
            found += differences(config["settings"], {"feature_cache": now["feature_cache"]})
        length = " and ".join(differences(config["settings"], {name: now[name] for name in sorted(LENGTH)}))
        if length and now["schedule"] == "cosine" and schedule.total_steps != config["total_steps"]:
            found.append(f"{length}, and a cosine schedule depends on the run's length")
        elif not found and schedule.total_steps < config["total_steps"]:
            found.append(f"{length}, and a run can be lengthened but not shortened")
        if found:
            raise InputError(
                f"{self.folder} is another run: {'; '.join(found)}. Repeat its settings, or use another --out."
            )

    def stored_result(self) -> dict[str, Any] | None:
        finished = (self.folder / RESULT).exists() and StoredModel.whole(self.folder / MODEL)
        return dict(json.loads((self.folder / RESULT).read_bytes())) if finished else None

    def result(self, schedule: Schedule) -> dict[str, Any] | None:
        """How the run ended, if it has and is not being lengthened."""
        result = self.stored_result()
        return result if result and (result["stopped_early"] or result["steps"] == schedule.total_steps) else None

    def content(self, result: dict[str, Any] | None = None, *, faces: bool = False) -> dict[str, Any]:
        """What a report shows of it."""
        return run_content(self.folder, self.config(), self.metrics(), result or self.stored_result(), faces=faces)

    def start(self, job: Job, step: int, choices: Choices, plan: StepPlan) -> None:
        """Record the settings, and wind the log back to the checkpoint of `step`."""
        if not step and (self.folder / MODEL).exists():
            raise InputError(f"{self.folder} has a model but no checkpoint to carry on from. Use another --out.")
        schedule, (rules, stretch) = job.schedule, job.precedent
        config = {
            "format_version": FORMAT_VERSION,
            "settings": schedule.settings.public(),
            "chosen": sorted(choices.chosen - choices.sized - NEVER_KEPT),
            "sized": sorted(choices.sized),
            "plan": plan._asdict(),
            "data_fingerprint": job.fingerprint,
            "split_version": rules.version,
            "epochs_per_validation": stretch,
            "steps_per_epoch": schedule.steps_per_epoch,
            "total_steps": schedule.total_steps,
        }
        owned.begin_ledger(self.folder)
        owned.remove(self.folder / RESULT)
        if not step:
            for name in (SEEN, INHERITED, COPIES):
                owned.remove(self.folder / name)
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        owned.write_text(self.folder / CONFIG, text, OnConflict.SET_ASIDE)
        if not step:
            self._inherit(schedule.settings.weights)
        if rules.copy_groups and not (self.folder / COPIES).exists():
            with owned.writing(self.folder / COPIES) as temporary:
                temporary.write_bytes(rules.copy_groups.as_bytes())
        kept = [line for line in self.metrics() if line["step"] <= step and not line.get("final")]
        files.write_text(self.folder / METRICS, "".join(json.dumps(line) + "\n" for line in kept))

    def _inherit(self, weights: str | None) -> None:
        """Weights from another run have seen that run's images, and scores must leave those out too."""
        if folder := earlier_model(weights):
            with owned.writing(self.folder / INHERITED) as temporary:
                SeenRecord.of(StoredModel.open(folder)).save(temporary)

    def metrics(self) -> list[dict[str, Any]]:
        path = self.folder / METRICS
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []  # A kill may cut the last one short.
        return [json.loads(line) for line in lines if line.startswith(b"{")]

    def record(self, line: dict[str, Any]) -> None:
        with (self.folder / METRICS).open("a") as file:
            file.write(json.dumps(line) + "\n")
