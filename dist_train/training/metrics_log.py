"""Recording a run's metrics: in metrics.jsonl, and with any trackers."""

from collections.abc import Mapping

from dist_train.config.training import TrainSettings
from dist_train.runs.folder import MetricsLine, RunFolder
from dist_train.training.trackers import Trackers
from shards.common.waiting import in_background, wait_for

VALIDATION_PREFIX = "val_"


class MetricsLog:
    """Only the main rank's may be written to. Close it."""

    def __init__(self, run: RunFolder, settings: TrainSettings, step: int, *, is_main: bool) -> None:
        """The run resumes after `step`. Trackers are given all its `settings`, to show."""
        self._run = run
        self._trackers = Trackers(settings.trackers, run.path, settings.public(), step) if is_main else None

    def write(self, line: MetricsLine) -> None:
        assert self._trackers
        wait_for(in_background(lambda: self._run.append_metrics(line)), f"the disk of {self._run.path}")
        self._trackers.log(line)

    def validation_scores(self, step: int) -> dict[str, float]:
        """Those that were logged at `step`, perhaps before the run resumed. Empty if there were none."""
        return {
            name.removeprefix(VALIDATION_PREFIX): value
            for line in self._run.metrics()
            if line["step"] == step
            for name, value in line.items()
            if name.startswith(VALIDATION_PREFIX)
        }

    def close(self) -> None:
        if self._trackers:
            self._trackers.close()


def validation_line(step: int, epoch: int, scores: Mapping[str, float], *, is_final: bool) -> MetricsLine:
    """A final one comes at the end of a run rather than of an epoch, and is dropped if the run is lengthened."""
    line: MetricsLine = {"step": step, "epoch": epoch}
    line |= {VALIDATION_PREFIX + name: value for name, value in scores.items()}
    if is_final:
        line["final"] = True
    return line
