"""The names of an experiment's runs. A name comes from a run's settings, data and weights, so equal runs share one."""

import re
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cache
from typing import Any

from dist_train.config.recipes import DEFAULTS, TrainRequest
from dist_train.config.training import FREE_ON_RESUME, RUN_LENGTH
from dist_train.experiments.folder import ExperimentFolder, PlannedRun
from dist_train.training.initial_weights import InitialWeights
from dist_train.training.resuming import was_begun_by, would_lengthen
from shards.common import files, owned

# The values that a run's name leaves out. They must never change, or a name would come to mean another run.
UNNAMED = DEFAULTS | {"sampling": "prior", "select_by": "accuracy", "fit_backbone": False}
NO_EFFECT_ON_RESULT = FREE_ON_RESUME - RUN_LENGTH


class RunNamer:
    """Names the runs of one plan, and finds those that an earlier plan has begun under other names."""

    def __init__(self, folder: ExperimentFolder) -> None:
        self._folder = folder
        self._earlier = folder.plan().tasks if folder.exists() else {}
        self._checksum = cache(owned.checksum)
        self._final_names: dict[str, str] = {}  # Studies that share a run may ask for it in other words.

    def plan_run(
        self, flags: dict[str, Any], request: TrainRequest, label: str | list[str], fingerprint: str, axes: Set[str]
    ) -> tuple[str, PlannedRun]:
        """The name and the task of the run with these flags, on the data with that fingerprint."""
        settings = request.settings
        # An axis always makes another run, even one such as `loader` that a resumed run may change. The data and the
        # recipe count by what they hold.
        ignored = NO_EFFECT_ON_RESULT - (axes - {"data", "recipe"})
        values = settings.model_dump(exclude=ignored) | {"label": label}
        decisive = {name: value for name, value in values.items() if value != UNNAMED[name]}
        weights_file = InitialWeights(settings).file() if settings.weights else None
        if weights_file:
            decisive["weights"] = self._checksum(weights_file)
        digest = files.digest([decisive, bool(settings.feature_cache), fingerprint])
        backbone = re.sub(r"\W", "_", settings.backbone)
        name = f"{backbone}-{settings.image_size}-{digest[:8]}"
        planned = PlannedRun(flags=flags, weights_checksum=decisive.get("weights"))

        if name not in self._earlier and name not in self._final_names:
            # A run's name changes when a release changes its recipe's values, and the run must carry on all the same.
            self._final_names[name] = next(self._begun_alike(planned, request, fingerprint, ignored), name)
        name = self._final_names.get(name, name)

        if name in self._earlier:
            planned.lengthens = self._earlier[name].lengthens
        elif not self._folder.run(name).exists():
            of_any_length = self._begun_alike(planned, request, fingerprint, ignored | RUN_LENGTH)
            planned.lengthens = self._best_to_lengthen(of_any_length, request)
        return name, planned

    def _best_to_lengthen(self, names: Iterable[str], request: TrainRequest) -> str | None:
        """The longest of these runs that has finished, and that `request` would lengthen."""
        finished = (name for name in names if self._folder.run(name).result())
        configs = {name: self._folder.run(name).config() for name in finished}
        lengths = {name: config.total_steps for name, config in configs.items() if would_lengthen(config, request)}
        return max(lengths, key=lambda name: lengths[name], default=None)

    def _begun_alike(
        self, planned: PlannedRun, request: TrainRequest, fingerprint: str, ignored: Set[str]
    ) -> Iterator[str]:
        """The earlier plan's runs for which the user asked as now, but for the `ignored` settings."""

        def asked_for(flags: Mapping[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in flags.items() if name == "recipe" or name not in ignored}

        for name, earlier in self._earlier.items():
            has_same_weights = earlier.weights_checksum in (None, planned.weights_checksum)
            has_same_flags = asked_for(earlier.flags) == asked_for(planned.flags)
            if (
                has_same_flags
                and has_same_weights
                and was_begun_by(self._folder.run(name), request, fingerprint, ignored)
            ):
                yield name
