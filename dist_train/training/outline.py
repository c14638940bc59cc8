"""What a run says of itself before it trains: rows, quotas and steps, and whatever the user might not expect."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dist_train.config.sections import NO_SPLIT
from dist_train.config.sizing import batch_size_for
from dist_train.data.loader import Loader
from dist_train.data.splitting.names import SplitNames
from dist_train.models.metadata import Head
from dist_train.scores.held_out import counted_classes
from dist_train.training.model_setup import heads_for
from dist_train.training.setup import Setup
from shards.common.text import format_table
from shards.labels import ages
from shards.labels.bands import far_out

BUSY_GPU = 32  # Images in a pass. With fewer, a GPU waits for launches and for the other ranks more than it computes.
MOST_NAMED = 30  # classes
MOST_LABELS = 10  # in a table


class _Class(NamedTuple):
    name: str
    trained: int  # rows
    held_out: int
    in_a_batch: float
    is_whole: bool  # Whether its rows have the first label and the groups.


def outline(setup: Setup, rank_count: int, device_type: str) -> str:
    return "\n".join(_lines(setup, rank_count, device_type))


def _lines(setup: Setup, rank_count: int, device_type: str) -> Iterator[str]:
    settings, loader, schedule = setup.settings, setup.loader, setup.schedule
    classes = _classes(loader)
    yield _describe_splits(loader.splits.names)
    yield from _on_labels(loader)
    yield _class_table(" × ".join([loader.labels.first.name, *settings.balance_by]), classes, schedule.total_steps)
    yield f"{schedule.total_steps:,} steps of {settings.batch_size} images at most, {len(loader):,} to an epoch."
    if schedule.epochs_per_validation > 1:
        count = schedule.epochs_per_validation
        yield f"Epochs are so short that {count} count as one for validation and learning-rate decay."
    if settings.sampling == "capped":
        labelled = [entry for entry in classes if entry.is_whole] or classes
        yield from _on_tiny_classes(labelled, are_validated=not loader.labels.strata.are_bands)
    if settings.balance_by:
        yield from _on_groups(loader)
    if setup.family and setup.family.rate_factor != 1:
        yield f"For {setup.family.name}, the rate is {settings.lr:g}, with a layer decay of {settings.layer_decay:g}."
    if not setup.faces.has_identities:
        yield "The data names no identities. If people recur in it, scores may flatter the model."
    yield from _on_validation(classes, settings.val_images)
    yield from _on_further_labels(loader)
    if not settings.test_split:
        yield "There is no test split, so the run ends without a test score."
    advice = faster_on_gpus(settings.batch_size, rank_count, len(loader.rows)) if device_type == "cuda" else None
    if advice:
        yield advice


def _classes(loader: Loader) -> list[_Class]:
    assert loader.sampler
    strata = loader.labels.strata
    held_out = strata.counts(loader.splits.holdout)
    columns = loader.sampler.counts.tolist(), held_out.tolist(), loader.sampler.shares().tolist()
    names, are_whole = zip(*((kind.name, kind.is_whole) for kind in strata.kinds), strict=True)
    classes = map(_Class, names, *columns, are_whole)
    if strata.by:  # `_on_groups` names the empty cells.
        return [entry for entry in classes if entry.trained]
    return [
        entry for entry in classes if entry.trained or (entry.is_whole and (entry.held_out or not strata.are_bands))
    ]


def _on_groups(loader: Loader) -> Iterator[str]:
    assert loader.sampler
    counts = dict(zip(loader.labels.strata.kinds, loader.sampler.counts.tolist(), strict=True))
    empty = [kind.name for kind, count in counts.items() if kind.is_whole and not count]
    if empty:
        yield (
            f"{len(empty):,} cell(s) have no training image, so the group still tells the model something of the "
            f"class: {'; '.join(empty[:MOST_LABELS])}."
        )
    lacking = sum(count for kind, count in counts.items() if kind.lacks_group)
    if lacking:
        yield f"{lacking / sum(counts.values()):.0%} of the rows have no group. They keep that share of each batch."


def _on_labels(loader: Loader) -> Iterator[str]:
    """How each label is learned, unless there is just one, of classes."""
    labels = loader.labels
    if len(labels.names) == 1 and not labels.are_numbers[0]:
        return
    heads = heads_for(loader)
    trained, held_out = (labels.known_counts(rows).tolist() for rows in (loader.rows, loader.splits.holdout))
    rows: list[list[object]] = [["label", "learned as", "training", "validation"]]
    rows += map(list, zip(labels.names, map(_kind, heads), trained, held_out, strict=True))
    yield format_table(rows[: MOST_LABELS + 1])
    if len(heads) > MOST_LABELS:
        yield f"and {len(heads) - MOST_LABELS:,} more: {', '.join(labels.names[MOST_LABELS:])}"
    for head, column in zip(heads, labels.columns, strict=True):
        if head.scale:
            strays = far_out(column.numbers[column.known(loader.rows)])
            if len(strays):
                yield (
                    f"{len(strays):,} training value(s) of {head.name}, such as {strays[0]:g}, lie far from the "
                    "others, and are learned as the nearest usual one. If they are mistakes, correct them with "
                    "`shards combine --labels`."
                )


def _kind(head: Head) -> str:
    if head.scale:
        return f"a number from {head.scale.lowest:g} to {head.scale.highest:g}"
    is_ordered = ages.class_order(head.classes, head.ordinal)
    return f"{head.width} ordered classes" if is_ordered else f"{head.width} classes"


def _on_further_labels(loader: Loader) -> Iterator[str]:
    labels, holdout = loader.labels, loader.splits.holdout
    unvalidated = [name for name, count in zip(labels.names, labels.known_counts(holdout), strict=True) if not count]
    if len(holdout) and unvalidated:
        yield f"No validation row has {', '.join(unvalidated)}, which is therefore neither watched nor calibrated."
    for column, is_number in list(zip(labels.columns, labels.are_numbers, strict=True))[1:]:
        counts = column.counts(column.known(loader.rows))
        untrained = [name for name, count in zip(column.classes, counts, strict=True) if not count]
        if untrained and not is_number:
            names = ", ".join(untrained[:MOST_NAMED])
            yield f"No training image has the {column.name} {names}: the model cannot learn to predict that."


def _names(classes: list[_Class]) -> str:
    names = [entry.name for entry in classes[:MOST_NAMED]]
    return ("; " if any(", " in name for name in names) else ", ").join(names)


def _describe_splits(splits: SplitNames) -> str:
    validated = "" if splits.validation == NO_SPLIT else f" is validated on {splits.validation},"
    tested = "a part held out from it" if splits.test_is_held_out else splits.test or "nothing"
    return f"The run trains on {', '.join(splits.train)},{validated} and is tested on {tested}."


def _class_table(label: str, classes: list[_Class], total_steps: int) -> str:
    rows: list[list[object]] = [[label, "training", "validation", "in a batch", "times each row is seen"]]
    for entry in classes[:MOST_NAMED]:
        times_seen = f"{entry.in_a_batch * total_steps / entry.trained:.3g}" if entry.trained else "-"
        rows.append([entry.name, entry.trained, entry.held_out, f"{entry.in_a_batch:.4g}", times_seen])
    return format_table(rows)


def _on_tiny_classes(classes: list[_Class], *, are_validated: bool) -> Iterator[str]:
    largest_share = max(entry.in_a_batch for entry in classes)
    capped = [entry for entry in classes if 0 < entry.in_a_batch < 0.9 * largest_share]
    if capped:
        yield f"Too small for an equal share of each batch: {_names(capped)}. `--sampling balanced` gives one."
    are_counted = counted_classes(np.array([entry.held_out for entry in classes]), ignore_tiny=True)
    ignored = [
        entry for entry, is_counted in zip(classes, are_counted, strict=True) if entry.held_out and not is_counted
    ]
    if ignored and are_validated:
        yield f"Too small to count in validation's balanced accuracy: {_names(ignored)}."


def _on_validation(classes: list[_Class], val_images: int) -> Iterator[str]:
    held_out = sum(entry.held_out for entry in classes)
    untrained = [entry for entry in classes if not entry.trained]
    unvalidated = [entry for entry in classes if entry.trained and not entry.held_out]
    if 0 < val_images < held_out:
        yield f"Each validation scores the same {val_images:,} of those {held_out:,} rows (--val-images)."
    if untrained:
        yield f"No training image is {_names(untrained)}: the model cannot learn to predict that."
    if not held_out:
        yield "No group can be spared for validation, so the last model is kept rather than the best, uncalibrated."
    elif unvalidated:
        yield f"Validation lacks {_names(unvalidated)}: no group of it can be spared from training."


def faster_on_gpus(batch_size: int, gpus: int, rows: int) -> str | None:
    """What to do instead, if the batch is spread too thinly."""
    share = batch_size // gpus
    if gpus == 1 or share >= BUSY_GPU:
        return None
    enough = max(1, batch_size // BUSY_GPU)
    advice = (
        f"A batch of {batch_size} leaves each of {gpus} GPUs only {share} images, so they will mostly wait, and may be "
        f"slower than {enough} would be. For these settings, use {enough} GPU(s) a run, and do several runs side by "
        "side with `facetrain experiment`."
    )
    fitted = batch_size_for(rows)
    if fitted // gpus >= BUSY_GPU:
        advice += f" To use all {gpus}, take --recipe fast (a batch of {fitted:,} here) or --recipe large-batch."
    return advice
