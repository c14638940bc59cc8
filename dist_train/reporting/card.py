"""A model's card: what it learned from, how often it is wrong, and what it is for."""

from collections.abc import Iterator

from dist_train.config.sections import NO_SPLIT
from dist_train.models.metadata import INTENDED_USE, ModelMetadata
from dist_train.models.store import SEEN
from dist_train.reporting.tables import markdown, markdown_text
from dist_train.scores import formatting
from dist_train.scores.types import Estimate, Measures, Scores

PERCEPTIONS = (
    "Classes of ethnicity or race record how annotators perceived a face. They have no biological validity, and say "
    "nothing of a person's ancestry, nationality or own identity."
)
NOT_MEASURED = "Not measured: the run is unfinished, or has no test split. `facetrain evaluate` measures them."


def model_card(metadata: ModelMetadata, test: Scores | None = None) -> str:
    """The card, as Markdown."""
    paragraphs = [
        f"# {markdown_text(metadata.label)} classifier on {markdown_text(metadata.backbone)}",
        "## Use and limits",
        f"{INTENDED_USE} {PERCEPTIONS} Other labels are no more than their dataset's own, too.",
        "## Data",
        *_on_data(metadata),
        "## Errors",
        *(_on_errors(test) if test else [NOT_MEASURED]),
        "## Sharing",
        "This folder holds no record of which photos or people the model was trained on. So scores of it on other "
        f"data cannot be checked for overlap, unless its run's `{SEEN}` lies beside the folder.",
        "## Licence of the weights",
        f"Training started from: {markdown_text(metadata.origin)}. Those terms, and the dataset's, apply to these "
        "weights too.",
    ]
    return "\n\n".join(paragraphs) + "\n"


def _on_data(metadata: ModelMetadata) -> Iterator[str]:
    data = metadata.data
    face_ratio = metadata.framing.face_ratio
    framing = f"spans {face_ratio:.2f} of them" if face_ratio else "is framed as in the source"
    validation = f"less {data.val_fraction:.0%} held out for validation"
    if data.val_split != NO_SPLIT:
        validation = f"and validated on {markdown_text(data.val_split)}"
    yield (
        f"Trained on {markdown_text(', '.join(data.train_splits))} of a `{data.build_settings.get('format')}` "
        f"shard set with fingerprint {data.fingerprint}, {validation}. This is the model of step {metadata.step:,}. "
        f"It takes RGB squares of {metadata.preprocessing.image_size} px, and the face {framing}."
    )
    if data.counts:
        rows = [[name, f"{count:,}"] for name, count in data.counts.items()]
        yield markdown([["class", "training images"], *rows])


def _on_errors(test: Scores) -> Iterator[str]:
    yield markdown_text(f"{formatting.headline(test)}.")
    yield from map(markdown_text, formatting.findings(test))
    rows = [[name, f"{scores.n:,}", str(formatting.show(_error(scores)))] for name, scores in test.per_class.items()]
    yield markdown([["class", "test images", "error"], *rows])
    for title, breakdown in test.by.items():
        for gap in formatting.gaps(breakdown):
            yield f"By {markdown_text(title)}. {markdown_text(gap)}"
    yield markdown_text(" ".join([*formatting.small_print(test), "Expect more errors on other data."]))


def _error(scores: Measures) -> Estimate | None:
    if scores.accuracy is None:
        return None
    return Estimate(1 - scores.accuracy, [1 - end for end in reversed(scores.accuracy_interval or [])])
