"""Reports: each is one HTML file that needs no network, and shows no single face unless asked to."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from dist_train.evaluation.results import SCORES
from dist_train.scores import formatting
from shards.common import owned
from shards.common.owned import OnConflict

REPORT = "report.html"


def write_page(path: Path, template: str, on_conflict: OnConflict, **content: Any) -> None:
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
    pages.filters["count"] = "{:,}".format
    pages.globals["wording"] = formatting
    owned.write_text(path, pages.get_template(f"{template}.html.jinja").render(**content), on_conflict)


def write_scores(folder: Path, scores: Mapping[str, Any]) -> None:
    write_page(
        folder / SCORES, "scores", OnConflict.REFUSE, title=f"{scores['label']} on {scores['split']}", scores=scores
    )


def _shareable(key: str, value: Any) -> Any:
    return Path(value).name if value and key in ("data", "weights", "recipe", "feature_cache") else value


def run_content(
    folder: Path,
    config: Mapping[str, Any],
    lines: Sequence[Mapping[str, Any]],
    result: Mapping[str, Any] | None,
    *,
    faces: bool = False,
) -> dict[str, Any]:
    """What the templates show of a run. `result` is None until it has finished."""
    from dist_train.explaining import sheets
    from dist_train.reporting import figures

    explained = sheets.read_contents(folder / sheets.EXPLANATIONS)
    if not (explained and result and explained["model_step"] == result["model_step"]):
        explained = {"sheets": [], "notes": []}
    shown = [name for name in sheets.CAPTIONS if name in explained["sheets"] and (faces or name != sheets.SINGLES)]
    return {
        "settings": {
            key: _shareable(key, value) for key, value in config["settings"].items() if key not in ("out", "cache")
        },
        "fingerprint": config["data_fingerprint"],
        "result": result,
        "curves": figures.curves(lines),
        "explanations": {
            sheets.CAPTIONS[name]: figures.picture_url(folder / sheets.EXPLANATIONS / name) for name in shown
        },
        "explanation_notes": explained["notes"],
    }


def write_report(folder: Path, content: Mapping[str, Any]) -> None:
    write_page(folder / REPORT, "run", OnConflict.SET_ASIDE, title=folder.resolve().name, run=content)
