"""What a run says of itself before it trains."""

from collections.abc import Iterator

import numpy as np

from dist_train.config import NO_SPLIT
from dist_train.data.index import Rows
from dist_train.data.sizing import batch_size_for
from dist_train.training.setup import Job
from dist_train.training.validation import counted_classes
from shards.common.text import format_table

BUSY_GPU = 32  # Images in a pass. With fewer, a GPU waits for launches and for the other ranks more than it computes.


def outline(job: Job, ranks: int, device: str) -> Iterator[str]:
    """Rows, quotas and steps, and whatever about the data the user might not expect."""
    loader, settings, schedule = job.loader, job.settings, job.schedule
    assert loader.sampler
    trained, held = loader.sampler.counts.tolist(), loader.index.counts(loader.splits.holdout).tolist()
    shares = loader.sampler.shares().tolist()
    rows = [
        (name, count, spared, f"{share:.4g}", f"{share * schedule.total_steps / count:.3g}" if count else "-")
        for name, count, spared, share in zip(loader.classes, trained, held, shares, strict=True)
    ]
    tested = "a part carved from it" if loader.splits.test_is_carved else settings.test_split or "nothing"
    validated = "" if settings.val_split == NO_SPLIT else f" is validated on {settings.val_split},"
    yield f"The run trains on {', '.join(settings.train_splits)},{validated} and is tested on {tested}."
    yield format_table([[settings.label, "training", "validation", "in a batch", "times each row is seen"], *rows[:30]])
    yield f"{schedule.total_steps:,} steps of {settings.batch_size} images at most, {len(loader):,} to an epoch."
    if schedule.epochs_per_validation > 1:
        yield f"Validation and decay count {schedule.epochs_per_validation} of these short epochs as one."
    if settings.sampling == "capped":
        yield from _about_tiny_classes(loader.classes, shares, np.array(held))
    if job.family and job.family.rate_factor != 1:
        yield f"For {job.family.name}, the rate is {settings.lr:g}, with a layer decay of {settings.layer_decay:g}."
    if not any(loader.index.data.manifest.summary.identities.values()):
        yield "The data names no identities. If people recur in it, scores may flatter the model."
    if 0 < settings.val_images < sum(held):
        yield f"Each validation scores the same {settings.val_images:,} of those {sum(held):,} rows (--val-images)."
    if absent := [name for name, count, *_ in rows if not count]:
        yield f"No training image is {', '.join(absent[:30])}: the model cannot learn to predict that."
    if not any(held):
        yield "No group can be spared for validation, so the last model is kept rather than the best."
    elif unchecked := [name for name, count, spared, *_ in rows if count and not spared]:
        yield f"Validation lacks {', '.join(unchecked[:30])}: no group of it can be spared from training."
    if not settings.test_split:
        yield "There is no test split, so the run ends without a test score."
    if device == "cuda" and (advice := faster_on_gpus(settings.batch_size, ranks, loader.rows.size)):
        yield advice


def _about_tiny_classes(classes: list[str], shares: list[float], held_out: Rows) -> Iterator[str]:
    lesser = [name for name, share in zip(classes, shares, strict=True) if 0 < share < 0.9 * max(shares)]
    if lesser:
        yield f"Too small for an equal share of each batch: {', '.join(lesser[:30])}. `--sampling balanced` gives one."
    is_ignored = (held_out > 0) & ~counted_classes(held_out, ignore_tiny=True)
    if ignored := [name for name, is_out in zip(classes, is_ignored, strict=True) if is_out]:
        yield f"Too small to count in validation's balanced accuracy: {', '.join(ignored[:30])}."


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
    if (fitted := batch_size_for(rows)) // gpus >= BUSY_GPU:
        advice += f" To use all {gpus}, take --recipe fast (a batch of {fitted:,} here) or --recipe large-batch."
    return advice
