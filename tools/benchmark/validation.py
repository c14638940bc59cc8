"""The share of a run of VMER's size that goes on validation, from the rates of real steps and validation batches."""

from pathlib import Path

from tools.benchmark.common import Bench, Rows, isolated, steady_rate
from tools.benchmark.index import large_set
from tools.benchmark.training import engine_for

ROWS = 3_140_000  # VMER's training split


def _measure(folder: Path, recipe: str, seconds: float) -> tuple[int, int, int, float, float]:
    """The images of an epoch, those held out and those scored, and the rates of training and of validation."""
    import torch

    from dist_train.training.validation import sample_of

    flags = {"data": str(folder), "out": "", "recipe": recipe, "weights": "none"}
    with engine_for(flags) as (setup, source, engine):
        settings = setup.settings
        wait = torch.cuda.synchronize if engine.ranks.device.type == "cuda" else int
        steps = (engine.step(batch, 0, 1e-5) is None or len(batch.rows) for batch in source.steps(0, 10**6))
        training = steady_rate(steps, seconds, skip=1, wait=wait)
        holdout = setup.loader.splits.holdout
        rows = sample_of(setup.loader.labels.strata, holdout, settings.val_images)
        with torch.no_grad(), engine.evaluating() as task:
            scored = (len(task.logits_by_view(batch.images)) for batch in source.once(rows))
            validating = steady_rate(scored, seconds, skip=1, wait=wait)
    return setup.schedule.validation_steps * settings.batch_size, len(holdout), len(rows), training, validating


def validation(bench: Bench) -> Rows:
    yield "Recipe", "Images in an epoch", "Scored", "Training/s", "Validation/s", "Share", "If all were scored"
    folder = bench.work / f"index-{ROWS}"
    if not (folder / "manifest.json").exists():
        isolated(large_set, bench.crops(), ROWS, folder)
    for recipe in filter(bench.wants, ("fast", "balanced")):
        epoch, held_out, scored, training, validating = isolated(_measure, folder, recipe, bench.seconds)
        shares = [(rows / validating) / (rows / validating + epoch / training) for rows in (scored, held_out)]
        yield f"`{recipe}`", epoch, scored, training, validating, *(f"{share:.1%}" for share in shares)
