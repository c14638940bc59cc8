"""Scores in words and rows of text, the same on the terminal, in a report and on a model card."""

from collections.abc import Iterator, Mapping
from typing import Any

from shards.common.text import format_table

Scores = Mapping[str, Any]
TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "standardised_accuracy": "standardised accuracy",
    "one_off_accuracy": "one-off accuracy",
    "signed_error": "signed error",
}
GAPS = {
    "worst_class_gap": "Worst gap within a class",
    "worst_standardised_gap": "Worst gap at one class mix",
    "worst_gap": "Worst gap over all classes, which also depends on each group's mix of them",
}
LEARNED_NOTHING = (
    "The model may have learned nothing beyond the class shares: "
    "its balanced accuracy is not clearly better than guessing."
)
MAX_ROWS, MAX_CELLS = 60, 24  # On the terminal.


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


def findings(scores: Scores) -> Iterator[str]:
    """What a reader must not miss. It stands before any table."""
    if worst := scores.get("worst_group"):
        yield f"Worst group: {_cell(worst)}."
        if (surest := scores["surest_worst_group"]) != worst:
            yield f"Worst group with enough images to be surer of: {_cell(surest)}."
    if scores.get("beats_guessing") is False:
        yield LEARNED_NOTHING
    if whole := scores.get("with_seen"):
        yield f"On the whole split, seen images included, as papers report it: {_summary(whole)}."
    if strangers := scores.get("without_seen_identities"):
        yield f"On people whom the model has not seen: {_summary(strangers)}."


def _cell(cell: Scores) -> str:
    accuracy = value({"accuracy": cell["accuracy"], "accuracy_interval": cell["interval"]}, "accuracy")
    return f"class {cell['class']} where {cell['by']} is {cell['group']}, accuracy {accuracy} on {cell['n']:,} image(s)"


def _summary(scores: Scores) -> str:
    parts = (f"{title} {value(scores, key)}" for key, title in TITLES.items() if scores.get(key) is not None)
    return f"{scores['n']:,} images, {', '.join(parts)}"


def cells(breakdown: Scores) -> dict[str, Scores]:
    """Each class within each group, the worst first."""
    found = {
        f"{name} × {group}": cell
        for group, about in breakdown["groups"].items()
        for name, cell in about.get("per_class", {}).items()
    }
    return dict(sorted(found.items(), key=lambda item: (item[1]["accuracy"], -item[1]["n"])))


def gaps(breakdown: Scores) -> Iterator[str]:
    label = f"{breakdown['worst_group']['by']} =" if "worst_group" in breakdown else ""
    for key, title in GAPS.items():
        if gap := breakdown.get(key):
            points, low, high = (100 * each for each in (gap["gap"], *gap["interval"]))
            within = f" in the class {gap['class']}" if "class" in gap else ""
            worst, best = (f"{label} {gap[end]}".strip() for end in ("worst", "best"))
            sizes = f"{points:.1f} points ({low:.1f} to {high:.1f}), {worst} below {best}{within}"
            yield f"{title}: {sizes}." if low else f"{title}: none is shown. Chance could explain {sizes}."
    if left_out := breakdown["classes_left_out"]:
        yield f"The one mix leaves out {', '.join(left_out[:8])}, which some groups lack."
    lacking = sum(group["standardised_accuracy"] is None for group in breakdown["groups"].values())
    if lacking and breakdown["worst_standardised_gap"]:
        yield f"The accuracy at that mix is not known for {lacking:,} of the groups, which lack a class."
    if breakdown["unknown"]:
        yield f"{breakdown['unknown']:,} images are in none of these groups, for lack of a label."


def _shown(title: str, members: Mapping[str, Scores], most: int = MAX_ROWS) -> str:
    rows = [[f"  {name}", *rest] for name, *rest in table(title, members)]
    more = f"\n  and {len(rows) - 1 - most:,} more, in metrics.json" * (len(rows) - 1 > most)
    return format_table(rows[: most + 1]) + more


def as_text(scores: Scores, *, groups: bool = True) -> str:
    lines = [headline(scores), *findings(scores), _shown("class", scores["per_class"])]
    for title, breakdown in scores.get("by", {}).items() if groups else ():
        lines += ["", _shown(f"class × {title}", cells(breakdown), MAX_CELLS)]
        lines += [_shown(title, breakdown["groups"]), *gaps(breakdown)]
    if groups and scores.get("by"):
        lines.append("")
    return "\n".join([*lines, *method(scores), *scores["notes"]])
