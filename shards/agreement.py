"""`facetrain agreement`: the majority vote of several annotators, and Cohen's kappa between them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from shards.common import owned
from shards.errors import InputError
from shards.labels.roles import FILE_COLUMNS
from shards.subjects import read_subjects
from shards.tables import fill_csv, name_key
from shards.tables.reading import read_table
from shards.tables.table import UNNAMED, Table
from shards.tables.values import tidied

Votes = Mapping[str, str]  # One annotator's label for each item.
OUTCOMES = ("unanimous", "majority", "tied", "single")
_ITEM_COLUMNS = ("id", "identity", *FILE_COLUMNS)


class Verdict(NamedTuple):
    """How the vote on one item went."""

    item: str
    label: str  # Empty for a tie that nothing settled.
    outcome: str  # One of `OUTCOMES`.
    votes: list[str]  # Of each annotator, and empty for one who gave none.


def compare(paths: Sequence[Path], tie_break: Sequence[Path], out: Path | None) -> dict[str, Any]:
    """Return a JSON report on how well the annotators in `paths` agree, and write each item's verdict to `out`.

    The votes in `tie_break` settle ties, and count for nothing else.
    """
    paths = _annotator_paths(paths)
    if out:
        _refuse_to_overwrite(out, [*paths, *tie_break])
    annotators = {str(path): read_votes([path]) for path in paths}
    verdicts = _verdicts(list(annotators.values()), tie_breaker=read_votes(tie_break))
    if out:
        rows = ([verdict.item, verdict.label, verdict.outcome, *verdict.votes] for verdict in verdicts)
        with owned.writing(out) as temporary:
            fill_csv(temporary, ["id", "label", "outcome", *annotators], rows)
    return _report(annotators, verdicts)


def _annotator_paths(paths: Sequence[Path]) -> Sequence[Path]:
    """A lone folder stands for its subfolders that hold label files or, with none, for its own label files."""
    if len(paths) == 1 and paths[0].is_dir():
        subfolders = [path for path in sorted(paths[0].iterdir()) if path.is_dir() and _label_files(path)]
        paths = subfolders or _label_files(paths[0])
    has_repeats = len({path.resolve() for path in paths}) < len(paths)
    if len(paths) < 2 or has_repeats:
        raise InputError("Give two or more different annotators: a file or a folder for each.")
    return paths


def _refuse_to_overwrite(out: Path, inputs: Sequence[Path]) -> None:
    input_files = {file.resolve() for path in inputs for file in _label_files(path)}
    if out.resolve() in input_files:
        raise InputError(f"--out {out} would overwrite one of the inputs.")


def _verdicts(annotators: Sequence[Votes], tie_breaker: Votes) -> list[Verdict]:
    verdicts = []
    for item in sorted({item for annotator in annotators for item in annotator}):
        votes = [annotator.get(item, "") for annotator in annotators]
        outcome, label = vote([label for label in votes if label])
        verdicts.append(Verdict(item, label or tie_breaker.get(item, ""), outcome, votes))
    return verdicts


def _report(annotators: Mapping[str, Votes], verdicts: Sequence[Verdict]) -> dict[str, Any]:
    pairs = [
        {"annotators": [one, other], **kappa(annotators[one], annotators[other])}
        for one, other in combinations(annotators, 2)
    ]
    kappas = [pair["kappa"] for pair in pairs if pair["kappa"] is not None]
    outcomes = Counter(verdict.outcome for verdict in verdicts)
    settled = [verdict for verdict in verdicts if verdict.label]
    labels = Counter(verdict.label for verdict in settled)
    return {
        "items": len(verdicts),
        **{outcome: outcomes[outcome] for outcome in OUTCOMES},
        "ties_broken": sum(verdict.outcome == "tied" for verdict in settled),
        "labels": dict(sorted(labels.items())),
        "pairs": pairs,
        "kappa": sum(kappas) / len(kappas) if kappas else None,
    }


def vote(labels: Sequence[str]) -> tuple[str, str]:
    """Return the outcome of a vote, and the label with the most votes, which is empty if there is a tie."""
    counts = Counter(labels)
    most = max(counts.values())
    leaders = [label for label, count in counts.items() if count == most]
    if len(leaders) > 1:
        return "tied", ""
    if len(counts) > 1:
        return "majority", leaders[0]
    if most > 1:
        return "unanimous", leaders[0]
    return "single", leaders[0]


def kappa(one: Votes, other: Votes) -> dict[str, Any]:
    """Return how many items both labelled, and Cohen's kappa on those. It is None if chance alone makes them agree."""
    items = one.keys() & other.keys()
    counts_of_one = Counter(one[item] for item in items)
    counts_of_other = Counter(other[item] for item in items)
    # These are the usual shares times the square of the count, so that they are whole numbers.
    perfect = len(items) ** 2
    observed = len(items) * sum(one[item] == other[item] for item in items)
    by_chance = sum(count * counts_of_other[label] for label, count in counts_of_one.items())
    value = (observed - by_chance) / (perfect - by_chance) if by_chance < perfect else None
    return {"items": len(items), "kappa": value}


def _label_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [
        file
        for file in sorted(path.glob("[!.~]*"))
        if file.suffix.lower() in (".xml", ".csv", ".tsv", ".xlsx", ".jsonl")
    ]


def read_votes(paths: Sequence[Path]) -> Votes:
    """Read one annotator's votes from tables, from VMER's XML, or from folders of those."""
    votes: dict[str, str] = {}
    for path in paths:
        label_files = _label_files(path)
        if not label_files:
            raise InputError(f"{path} holds no XML or CSV file.")
        for file in label_files:
            votes_in_file = read_subjects(file) if file.suffix.lower() == ".xml" else _read_table(file)
            for item, label in votes_in_file.items():
                if votes.setdefault(item, label) != label:
                    raise InputError(f"{file} gives {item} another label than an earlier file of the same annotator.")
    return votes


def _read_table(path: Path) -> Votes:
    table = read_table(path, _ITEM_COLUMNS)
    item_column = next((name for name in _ITEM_COLUMNS if name in table.columns), None)
    if not item_column:
        raise InputError(f"{path} has no column `id`. Its columns are: {table.listed_columns()}.")
    column = _label_column(table, item_column)
    items, labels = (tidied(table[name]).mapped(name_key).to_list() for name in (item_column, column))
    votes: dict[str, str] = {}
    for row, (item, label) in enumerate(zip(items, labels, strict=True)):
        if not label:
            continue
        if not item:
            raise table.error(row, "the id is empty")
        vote = label.replace("_", " ")
        if votes.setdefault(item, vote) != vote:
            raise table.error(row, f"{item} is listed again, with another label")
    if not votes:
        raise InputError(f"{path} has nothing in its column {column!r}.")
    return votes


def _label_column(table: Table, item_column: str) -> str:
    candidates = [name for name in table.columns if name != item_column and not name.startswith(UNNAMED)]
    if "label" in candidates:
        return "label"
    if len(candidates) != 1:
        raise InputError(f"{table.name} has the columns {table.listed_columns()}; call one column `label`.")
    return candidates[0]


def as_text(report: Mapping[str, Any]) -> str:
    """Put the report that `compare` returns into words."""
    counts = ", ".join(f"{report[outcome]:,} {outcome}" for outcome in ("unanimous", "majority", "tied"))
    lines = [f"{report['items']:,} items: {counts} ({report['ties_broken']:,} settled by --tie-break)"]
    if report["single"]:
        lines.append(f"{report['single']:,} have one vote only.")
    lines.append("Labels: " + ", ".join(f"{label}: {count:,}" for label, count in report["labels"].items()))
    for pair in report["pairs"]:
        annotators = " and ".join(pair["annotators"])
        lines.append(f"Cohen's kappa {_format_kappa(pair['kappa'], 3)} on {pair['items']:,} items: {annotators}")
    lines.append(f"Mean kappa {_format_kappa(report['kappa'], 2)}")
    return "\n".join(lines)


def _format_kappa(value: float | None, digits: int) -> str:
    return "undefined" if value is None else f"{value:.{digits}f}"
