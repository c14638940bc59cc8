"""Why an image may go without a score."""

from collections.abc import Mapping

REASONS = {
    "rejected": "rejected by the builder",
    "unlabelled": "without this label",
    "unmapped": "left out by the class map",
    "between_ranges": "with an age that is in none of the model's ranges",
    "unpredicted": "without a prediction",
    "seen": "that the model trained or validated on, or copies of those",
}


def listed(counts: Mapping[str, int]) -> str:
    """The counts by reason, in words. Empty if there are none."""
    return ", ".join(f"{count:,} {REASONS[reason]}" for reason, count in counts.items() if count)
