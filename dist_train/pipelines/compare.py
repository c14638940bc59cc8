"""`facetrain compare`."""

from dist_train.config.keywords import StrPath, as_path
from dist_train.evaluation.compare import PairedScores, paired_scores
from dist_train.pipelines.result import NotebookTable, NotebookView, Result
from dist_train.runtime.process import library_call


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


@library_call()
def compare(first: StrPath, second: StrPath) -> Comparison:
    """Say how much better the second model is than the first, with paired intervals.

    Each is a run that has been tested, an evaluation that has an `out`, or a predictions file.
    """
    return Comparison(paired_scores(as_path(first), as_path(second)))
