"""HTML from the templates: pages that need no network, and fragments for a notebook. All text in them is escaped."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from dist_train.reporting.heat_map import heat_map
from dist_train.reporting.meanings import MEANINGS
from dist_train.scores import findings, formatting, overview
from shards.common import owned
from shards.common.owned import OnConflict


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
    templates.filters["count"] = "{:,}".format
    templates.filters["percent"] = "{:.1%}".format
    templates.globals.update(formatting=formatting, overview=overview, findings=findings)
    templates.globals.update(heat_map=heat_map, MEANINGS=MEANINGS)
    return templates


def render(template: str, **content: Any) -> str:
    return _templates().get_template(f"{template}.html.jinja").render(**content)


def write_page(path: Path, template: str, on_conflict: OnConflict, **content: Any) -> None:
    owned.write_text(path, render(template, **content), on_conflict)
