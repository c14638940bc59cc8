"""A model's card: what it learned from, how often it is wrong, and what it is for."""

from collections.abc import Iterator

from dist_train.config.sections import NO_SPLIT
from dist_train.models.metadata import INTENDED_USE, RANGE_COVERAGE, ModelMetadata
from dist_train.models.store import SEEN
from dist_train.reporting.tables import markdown, markdown_text
from dist_train.scores import findings, formatting, overview
from dist_train.scores.overview import FEW_LABELS
from dist_train.scores.types import Estimate, Measures, Scores

PERCEPTIONS = (
    "Classes of ethnicity or race record how annotators perceived a face. They have no biological validity, and say "
    "nothing of a person's ancestry, nationality or own identity."
)
NOT_MEASURED = "Not measured: the run is unfinished, or has no test split. `facetrain evaluate` measures them."


def model_card(metadata: ModelMetadata, test: Scores | None = None) -> str:
    """The card, as Markdown."""
    paragraphs = [
        f"# {markdown_text(_title(metadata))} on {markdown_text(metadata.backbone)}",
        "## Use and limits",
        f"{INTENDED_USE} {PERCEPTIONS} Other labels are no more than their dataset's own, too.",
        "## Data",
        *_on_data(metadata),
        "## Calibration",
        *_on_calibration(metadata),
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


def _title(metadata: ModelMetadata) -> str:
    names = metadata.label_names
    kind = "model" if any(head.scale for head in metadata.labels) else "classifier"
    return f"{', '.join(names)} {kind}" if len(names) <= FEW_LABELS else f"A {kind} of {len(names)} labels"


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
    if metadata.refitted_by:
        yield markdown_text(
            "Its last layer was then fitted again on the validation rows, with equal weight for each class in each "
            f"group of {' × '.join(metadata.refitted_by)}. Numbers were left as they were."
        )
    heads = [head for head in metadata.labels if head.counts]
    if len(metadata.labels) > 1:
        rows = [[head.name, "; ".join(f"{name}: {count:,}" for name, count in head.counts.items())] for head in heads]
        yield markdown([["label", "training images"], *rows])
    elif heads:
        rows = [[name, f"{count:,}"] for name, count in heads[0].counts.items()]
        yield markdown([[heads[0].name if heads[0].scale else "class", "training images"], *rows])


def _on_calibration(metadata: ModelMetadata) -> Iterator[str]:
    calibrated = [head for head in metadata.labels if head.calibration.images]
    if calibrated:
        temperatures = ", ".join(f"{head.name} {head.calibration.temperature:.2f}" for head in calibrated)
        yield markdown_text(
            f"The logits are divided by a temperature that was fitted on validation rows: {temperatures}."
        )
    others = [head.name for head in metadata.labels if not head.calibration.images]
    if others:
        yield markdown_text(
            f"Not calibrated: {', '.join(others)}. The probabilities may be too sure, or not sure enough."
        )
    for head in metadata.labels:
        if head.scale:
            promise = (
                f"held {RANGE_COVERAGE:.0%} of validation rows" if head.calibration.images else "is not calibrated"
            )
            yield markdown_text(
                f"{head.name} is predicted from {head.scale.lowest:g} to {head.scale.highest:g}, and never beyond. "
                f"Its range {promise}, and may hold less often for one group, or on other data."
            )


def _on_errors(test: Scores) -> Iterator[str]:
    yield from map(markdown_text, findings.summary(test))
    if test.labels:
        yield markdown_text(f"{overview.headline(test)}.")
        yield from (_score_table("label", table) for table in overview.tables(test))
        for name, scores in test.labels.items() if len(test.labels) <= FEW_LABELS else ():
            yield f"### {markdown_text(name)}"
            yield from _on_one_label(scores)
    else:
        yield from _on_one_label(test)
    small_print = overview.small_print(test) if test.labels else formatting.small_print(test)
    yield markdown_text(" ".join([*small_print, "Expect more errors on other data."]))


def _on_one_label(test: Scores) -> Iterator[str]:
    yield markdown_text(f"{formatting.headline(test)}.")
    yield from map(markdown_text, formatting.other_readings(test))
    if test.mae is None:
        rows = [[name, f"{of.n:,}", str(formatting.show(_error(of)))] for name, of in test.per_class.items()]
        yield markdown([["class", "test images", "error"], *rows])
    else:
        yield _score_table(formatting.class_word(test), formatting.table(test.per_class))
    for title, breakdown in test.by.items():
        yield markdown_text(" ".join([f"By {title}.", *findings.gaps(title, breakdown)]))


def _score_table(title: str, table: formatting.ScoreTable) -> str:
    return markdown([[title, *table.header], *([name, *map(str, row)] for name, row in table.rows.items())])


def _error(scores: Measures) -> Estimate | None:
    if scores.accuracy is None:
        return None
    return Estimate(1 - scores.accuracy, [1 - end for end in reversed(scores.accuracy_interval or [])])
