"""Scores in words and rows of text, the same on the terminal, in a report and on a model card."""

from collections.abc import Iterator, Mapping
from typing import Any

from shards.info import aligned

Scores = Mapping[str, Any]
TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "standardised_accuracy": "standardised accuracy",
    "one_off_accuracy": "one-off accuracy",
    "signed_error": "signed error",
}
MAX_ROWS = 60  # On the terminal.


def value(scores: Scores, key: str) -> str:
    """With its 95% interval in brackets, if it has one."""
    if scores.get(key) is None:
        return "-"
    form, interval = "+.2f" if key == "signed_error" else ".1%", scores.get(f"{key}_interval")
    return f"{scores[key]:{form}}" + (f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else "")


def table(title: str, members: Mapping[str, Scores]) -> list[list[str]]:
    """A header, and a row for each class or group."""
    keys = [key for key in TITLES if any(about.get(key) is not None for about in members.values())]
    counts = {"n": "images"}
    if any(about.get("identities", about["n"]) != about["n"] for about in members.values()):
        counts["identities"] = "identities"
    rows = [
        [name, *(f"{about[key]:,}" for key in counts), *(value(about, key) for key in keys)]
        for name, about in members.items()
    ]
    return [[title, *counts.values(), *(TITLES[key] for key in keys)], *rows]


def headline(scores: Scores) -> str:
    parts = [f"{title} {value(scores, key)}" for key, title in TITLES.items() if scores.get(key) is not None]
    parts.append(f"error per class {scores['error_mean']:.1%} ± {scores['error_std']:.1%}")
    if scores.get("calibration_error") is not None:
        parts.append(f"calibration error {scores['calibration_error']:.1%}")
    return f"{scores['label']} on {scores['split']}, {scores['n']:,} images: {', '.join(parts)}"


def method(scores: Scores) -> list[str]:
    if "identities" not in scores:
        return []
    if scores["identities"] < scores["n"]:
        return [f"Ranges are 95% intervals, from resampling the {scores['identities']:,} identities."]
    return ["Ranges are 95% intervals, which take each image to show a different person."]


def gaps(breakdown: Scores) -> Iterator[str]:
    for key, title in (("worst_gap", "Worst gap"), ("worst_standardised_gap", "Worst gap at one class mix")):
        if gap := breakdown[key]:
            points, low, high = (100 * each for each in (gap["gap"], *gap["interval"]))
            yield f"{title}: {points:.1f} points ({low:.1f} to {high:.1f}), {gap['worst']} below {gap['best']}."
    if left_out := breakdown["classes_left_out"]:
        yield f"That mix leaves out {', '.join(left_out[:8])}, which some groups lack."
    lacking = sum(group["standardised_accuracy"] is None for group in breakdown["groups"].values())
    if lacking and breakdown["worst_standardised_gap"]:
        yield f"It is not known for {lacking:,} of the groups, which lack a class."
    if breakdown["unknown"]:
        yield f"{breakdown['unknown']:,} images are in none of these groups, for lack of a label."


def _shown(title: str, members: Mapping[str, Scores]) -> str:
    rows = [[f"  {name}", *rest] for name, *rest in table(title, members)]
    more = f"\n  and {len(rows) - 1 - MAX_ROWS:,} more, in metrics.json" * (len(rows) - 1 > MAX_ROWS)
    return aligned(rows[: MAX_ROWS + 1]) + more


def as_text(scores: Scores, *, groups: bool = True) -> str:
    lines = [headline(scores), _shown("class", scores["per_class"])]
    for title, breakdown in scores.get("by", {}).items() if groups else ():
        lines += ["", _shown(title, breakdown["groups"]), *gaps(breakdown)]
    return "\n".join([*lines, *[""] * (len(lines) > 2), *method(scores), *scores["notes"]])
