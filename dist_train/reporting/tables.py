"""Rows of text as Markdown and LaTeX tables. The first row is the header, and every cell stays text."""

import re
from collections.abc import Sequence

TextRows = Sequence[Sequence[str]]
_MARKDOWN_SPECIALS = re.compile(
    r"[\\`*\[\]<>|&$~#]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # An underscore is harmless between two letters or digits.
)
_LATEX_ESCAPES = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
}


def markdown_text(text: str) -> str:
    """Put text on one line, and escape whatever Markdown would take for markup."""
    return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", _on_one_line(text))


def markdown(rows: TextRows) -> str:
    """Format rows as a Markdown table."""
    header, *body = [_markdown_row(row) for row in rows]
    rule = "|" + "---|" * len(rows[0])
    return "\n".join([header, rule, *body])


def latex(rows: TextRows, labels: int) -> str:
    """Format rows as a table for the booktabs package. The first `labels` columns are set left, and the rest right."""
    header, *body = [_latex_row(row) for row in rows]
    alignment = "l" * labels + "r" * (len(rows[0]) - labels)
    begin = r"\begin{tabular}{" + alignment + "}"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])


def _markdown_row(row: Sequence[str]) -> str:
    cells = [markdown_text(cell) for cell in row]
    return "| " + " | ".join(cells) + " |"


def _latex_row(row: Sequence[str]) -> str:
    escapes = str.maketrans(_LATEX_ESCAPES)
    cells = [_on_one_line(cell).translate(escapes) for cell in row]
    return " & ".join(cells) + r" \\"


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
