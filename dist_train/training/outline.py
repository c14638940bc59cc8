"""What a run says of itself before it trains."""

from collections.abc import Iterator

from dist_train.data.sizing import batch_size_for
from dist_train.training.setup import Job
from shards.info import aligned

BUSY_GPU = 32  # Images in a pass. With fewer, a GPU waits for launches and for the other ranks more than it computes.


def outline(job: Job, ranks: int, device: str) -> Iterator[str]:
    """Rows, quotas and steps, and whatever about the data the user might not expect."""
    loader, settings, schedule = job.loader, job.settings, job.schedule
    assert loader.sampler
    trained, held = loader.sampler.counts.tolist(), loader.index.counts(loader.splits.holdout).tolist()
    quotas = iter(loader.sampler.quotas.before(1000) / 1000)
    shares = [f"{next(quotas):.4g}" if count and settings.sampling != "shuffle" else "-" for count in trained]
    rows = list(zip(loader.classes, trained, held, shares, strict=True))
    tested = "a part carved from it" if loader.splits.test_is_carved else settings.test_split or "nothing"
    yield f"The run trains on {', '.join(settings.train_splits)}, and is tested on {tested}."
    yield aligned([[settings.label, "training", "validation", "in a batch"], *rows[:30]])
    yield f"{schedule.total_steps:,} steps of {settings.batch_size} images at most, {len(loader):,} to an epoch."
    if schedule.stretch > 1:
        yield f"Epochs are so short that {schedule.stretch} count as one for validation and learning-rate decay."
    if 0 < settings.val_images < sum(held):
        yield f"Each validation scores the same {settings.val_images:,} of those {sum(held):,} rows (--val-images)."
    if absent := [name for name, count, _, _ in rows if not count]:
        yield f"No training image is {', '.join(absent[:30])}: the model cannot learn to predict that."
    if not any(held):
        yield "No group can be spared for validation, so the last model is kept rather than the best."
    elif unchecked := [name for name, count, spared, _ in rows if count and not spared]:
        yield f"Validation lacks {', '.join(unchecked[:30])}: no group of it can be spared from training."
    if not settings.test_split:
        yield "There is no test split, so the run ends without a test score."
    if device == "cuda" and (advice := faster_on_gpus(settings.batch_size, ranks, loader.rows.size)):
        yield advice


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
