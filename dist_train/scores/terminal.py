"""The whole of some scores, as text for a terminal."""

from collections.abc import Iterator

from dist_train.scores import findings, formatting, overview
from dist_train.scores.formatting import ScoreTable
from dist_train.scores.types import Breakdown, Scores
from shards.common.text import format_table

MAX_ROWS, MAX_CELLS = 60, 24


def as_text(scores: Scores, *, groups: bool = True) -> str:
    """With or without the tables of the audit. The findings come last, where the eye falls."""
    if not scores.labels:
        lines = [*_one_label(scores, groups=groups), *formatting.small_print(scores)]
    else:
        lines = []
        for own in scores.labels.values() if len(scores.labels) <= overview.FEW_LABELS else ():
            lines += [*_one_label(own, groups=groups), ""]
        tables = [_text_table("label", table, len(scores.labels)) for table in overview.tables(scores)]
        lines += [overview.headline(scores), *tables, *overview.small_print(scores)]
    return "\n".join([*lines, "", *findings.summary(scores)])


def _one_label(scores: Scores, *, groups: bool) -> Iterator[str]:
    word = formatting.class_word(scores)
    yield formatting.headline(scores)
    yield from formatting.other_readings(scores)
    yield _text_table(word, formatting.table(scores.per_class))
    yield from (_text_table(*named) for named in formatting.threshold_tables({"all": scores}).items())
    if groups and scores.by:
        for title, breakdown in scores.by.items():
            yield ""
            yield from _breakdown(word, title, breakdown)
        yield ""


def _breakdown(word: str, title: str, breakdown: Breakdown) -> Iterator[str]:
    groups = formatting.named_groups(title, breakdown)
    yield _text_table(f"{word}, group", formatting.table(formatting.cells(title, breakdown)), MAX_CELLS)
    yield _text_table("group", formatting.table(groups))
    if breakdown.positive_class:  # Those of more classes are in the page and in metrics.json.
        for name, table in formatting.rates_by_class(title, breakdown).items():
            yield _text_table(f"for the class {name}", table)
    yield from (_text_table(*named) for named in formatting.threshold_tables(groups).items())
    yield from findings.gaps(title, breakdown)


def _text_table(title: str, table: ScoreTable, most: int = MAX_ROWS) -> str:
    lines = [[f"  {name}", *map(str, row)] for name, row in table.rows.items()]
    text = format_table([[f"  {title}", *table.header], *lines[:most]])
    if len(lines) > most:
        text += f"\n  and {len(lines) - most:,} more, in metrics.json"
    return text
