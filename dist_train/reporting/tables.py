"""Rows of text as Markdown and LaTeX tables. The first row is the header, and every cell stays text."""

import re
from collections.abc import Sequence

TextRows = Sequence[Sequence[str]]
_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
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
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown(rows: TextRows) -> str:
    header, *body = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in rows)
    return "\n".join([header, "|" + "---|" * len(rows[0]), *body])


def latex(rows: TextRows, labels: int) -> str:
    """For the booktabs package. The first `labels` columns are set to the left."""
    escapes = str.maketrans(_LATEX)
    header, *body = (" & ".join(" ".join(cell.split()).translate(escapes) for cell in row) + r" \\" for row in rows)
    shape = ("l" * labels).ljust(len(rows[0]), "r")
    return "\n".join(
        [f"\\begin{{tabular}}{{{shape}}}", r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )
