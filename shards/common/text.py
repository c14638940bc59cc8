"""Text for the terminal."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Lay out a table for the terminal, with the first column aligned to the left and the others to the right."""
    texts = [[_format_cell(cell) for cell in row] for row in rows]
    widths = [max(len(text) for text in column) for column in zip(*texts, strict=True)]
    lines = []
    for first, *others in texts:
        right_aligned = [text.rjust(width) for text, width in zip(others, widths[1:], strict=True)]
        lines.append("  ".join([first.ljust(widths[0]), *right_aligned]))
    return "\n".join(lines)


def first_few(names: Sequence[str], limit: int) -> str:
    """List at most `limit` names, with dots if there are more."""
    return ", ".join(names[:limit]) + (", ..." if len(names) > limit else "")


def _format_cell(cell: object) -> str:
    return f"{cell:,}" if isinstance(cell, int) else str(cell)
