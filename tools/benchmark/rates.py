"""What suiting a recipe's rate to the backbone gains, on validation rows."""

import shutil

from dist_train.runs.folder import RunFolder
from tools.benchmark.common import Bench, Rows, facetrain

DINOV2 = "timm/vit_small_patch14_dinov2.lvd142m"
CASES = [(DINOV2, 70, "balanced"), (DINOV2, 70, "fast"), ("vgg16", 48, "balanced"), ("vgg16", 48, "fast")]
IMAGES = 10_880  # Two passes over the training rows.


def rates(bench: Bench) -> Rows:
    yield "Backbone", "Size", "Recipe", "The recipe's rate", "Accuracy", "Suited", "Accuracy"
    for backbone, size, recipe in (case for case in CASES if bench.wants(*case)):
        row: list[object] = [backbone.removeprefix("timm/").partition(".")[0], size, f"`{recipe}`"]
        for fit in ("--no-fit-backbone", "--fit-backbone"):
            run = RunFolder(bench.work / "run")
            shutil.rmtree(run.path, ignore_errors=True)
            flags = ["--recipe", recipe, "--backbone", backbone, "--image-size", size, fit, "--patience", 0]
            steps = IMAGES // (32 if recipe == "fast" else 64)
            facetrain("train", "--data", bench.fairface(), "--out", run.path, *flags, "--max-steps", steps)
            settings = run.config().settings
            best = max(line.get(f"val_{settings['select_by']}", 0) for line in run.metrics())
            row += [f"{settings['lr']:g}", f"{best:.1%}"]
        yield row
