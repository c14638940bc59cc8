"""What `auto` means for the batch size, epochs, crops, rate and validation. None depends on the number of ranks."""

import math

SMALLEST_BATCH, LARGEST_BATCH = 32, 4096
BATCH_PER_ROOT = 0.625  # Times the square root of the number of rows.
FEWEST_EPOCHS, MOST_EPOCHS = 2, 6
IMAGES_PER_ROOT = 560  # Those of a whole run, for the square root of the number of rows.
FEW_ROWS = 10_000
CROP_FRACTION = 0.875
USUAL_PASSES = 5  # Through the rows, for which that batch size is meant.
MOST_VIEWS = 15  # Of a row of the smallest cell, in a run that balances groups.
RATE_AT_SMALLEST = 3e-3
RATE_EXPONENT = 1 / 8
ALWAYS_AFFORDABLE = 10_000  # validation images
TRAINED_FOR_EACH = 30  # Images between two validations, for each that is scored. One may cost three forward passes.


def batch_size_for(rows: int) -> int:
    """A power of two that grows with the square root of the training rows, so that the number of steps does too."""
    power = int(math.log2(max(1, BATCH_PER_ROOT * math.sqrt(rows))))
    return min(LARGEST_BATCH, max(SMALLEST_BATCH, 1 << power))


def epochs_for(rows: int) -> int:
    """Fewer as the training rows grow, so that a run's time goes with their square root."""
    return min(MOST_EPOCHS, max(FEWEST_EPOCHS, round(IMAGES_PER_ROOT / math.sqrt(rows))))


def crop_fraction_for(rows: int) -> float:
    """Random crops pay only where rows are few and are seen often. Elsewhere whole faces are better, and cheaper."""
    return CROP_FRACTION if rows < FEW_ROWS else 1.0


def rate_for(batch_size: int) -> float:
    """AdamW's peak rate. It grows far more slowly than the usual square root, which gained nothing on FairFace."""
    growth = max(1, batch_size / SMALLEST_BATCH) ** RATE_EXPONENT
    return float(f"{RATE_AT_SMALLEST * growth:.2g}")


def affordable_images(trained_between: int) -> int:
    """How many images a validation may score, if so many are trained on between two validations."""
    return max(ALWAYS_AFFORDABLE, trained_between // TRAINED_FOR_EACH)
