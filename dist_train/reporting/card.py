"""A model's card: what it learned from, how often it is wrong, and what it is for."""

from collections.abc import Mapping
from typing import Any

from dist_train.config import NO_SPLIT
from dist_train.models.store import INTENDED_USE, SEEN, ModelMetadata
from dist_train.reporting.tables import markdown, markdown_text
from dist_train.scores import formatting

PERCEPTIONS = (
    "Classes of ethnicity or race record how annotators perceived a face. They have no biological validity, and say "
    "nothing of a person's ancestry, nationality or own identity."
)


def model_card(about: ModelMetadata, test: Mapping[str, Any] | None = None) -> str:
    data, how, text = about.data, about.preprocessing, markdown_text
    ratio = f"spans {how.framing.face_ratio:.2f} of them" if how.framing.face_ratio else "is framed as in the source"
    validation = f"less {data.val_fraction:.0%} held out for validation"
    if data.val_split != NO_SPLIT:
        validation = f"and validated on {text(data.val_split)}"
    parts = [
        f"# {text(about.label)} classifier on {text(about.backbone)}",
        "## Use and limits",
        f"{INTENDED_USE} {PERCEPTIONS} Other labels are no more than their dataset's own, too.",
        "## Data",
        f"Trained on {text(', '.join(data.train_splits))} of a `{data.build_settings.get('format')}` shard set with "
        f"fingerprint {data.fingerprint}, {validation}. This is the model of "
        f"step {about.step:,}. It takes RGB squares of {how.image_size} px, and the face {ratio}.",
    ]
    if data.counts:
        parts.append(markdown([["class", "training images"], *([name, f"{n:,}"] for name, n in data.counts.items())]))
    parts.append("## Errors")
    if test:
        rows = [["class", "test images", "error"]]
        for name, scores in test["per_class"].items():
            interval = scores.get("accuracy_interval") or []
            error = (
                {"error": 1 - scores["accuracy"], "error_interval": [1 - x for x in interval[::-1]]}
                if scores["n"]
                else {}
            )
            rows.append([name, f"{scores['n']:,}", formatting.value(error, "error")])
        parts += [text(formatting.headline(test) + "."), *map(text, formatting.findings(test)), markdown(rows)]
        parts += [
            f"By {text(title)}. {text(gap)}" for title, by in test.get("by", {}).items() for gap in formatting.gaps(by)
        ]
        parts.append(text(" ".join([*formatting.method(test), *test["notes"], "Expect more errors on other data."])))
    else:
        parts.append("Not measured: the run is unfinished, or has no test split. `facetrain evaluate` measures them.")
    parts += [
        "## Sharing",
        "This folder holds no record of which photos or people the model was trained on. So scores of it on other "
        f"data cannot be checked for overlap, unless its run's `{SEEN}` lies beside the folder.",
        "## Licence of the weights",
        f"Training started from: {text(about.origin)}. Those terms, and the dataset's, apply to these weights too.",
    ]
    return "\n\n".join(parts) + "\n"
