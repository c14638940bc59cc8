"""`facetrain compare`."""

from typing import Any

from dist_train.config.commands import CompareSettings
from dist_train.config.fields import settings_of
from dist_train.config.keywords import StrPath, as_path, takes_settings
from dist_train.evaluation.compare import compare_files
from dist_train.pipelines.result import NotebookTable, NotebookView, Result
from dist_train.runtime.process import library_call
from dist_train.scores.paired import PairedScores
from shards.common.options import validated


class Comparison(Result):
    """Two models on the images that both were scored on, as `compare` returns them.

    Attributes:
        path: None, since nothing is written.
        scores: The differences as attributes, such as `scores.accuracy.difference` and its `interval`.
        metrics: The same as a dict: what `facetrain compare --json` prints.
    """

    def __init__(self, scores: PairedScores) -> None:
        super().__init__(None)
        self.scores = scores
        self.metrics = scores.as_dict()

    def __str__(self) -> str:
        return self.scores.as_text()

    def _notebook_view(self) -> NotebookView:
        return NotebookView(
            heading=self.scores.heading(), tables=[NotebookTable("", self.scores.table())], notes=self.scores.notes()
        )


@takes_settings(settings_of(CompareSettings))
@library_call()
def compare(first: StrPath, second: StrPath, **settings: Any) -> Comparison:
    """Say how much better the second model is than the first, with paired intervals. `by` compares their audits.

    Each is a run that has been tested, an evaluation that has an `out`, or a predictions file.
    """
    checked = validated(CompareSettings, settings)
    return Comparison(compare_files(as_path(first), as_path(second), checked.label, checked.by))
