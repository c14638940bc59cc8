"""A run's report.html: one file, with no faces in it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shards import files

REPORT = "report.html"


def write_report(
    folder: Path, config: Mapping[str, Any], lines: Sequence[Mapping[str, Any]], result: Mapping[str, Any]
) -> None:
    import jinja2

    from dist_train.reporting.figures import curve

    validation = {"val_accuracy": "accuracy", "val_balanced_accuracy": "balanced accuracy"}
    figures = {
        "Training loss": curve(lines, {"loss": "loss"}),
        "Validation": curve(lines, validation, percent=True),
        "Images a second": curve(lines, {"images_per_second": "speed"}),
    }
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    pages.filters["percent"] = lambda value: "–" if value is None else f"{value:.1%}"
    pages.filters["count"] = "{:,}".format
    page = pages.get_template("report.html.jinja").render(
        name=folder.resolve().name, config=config, settings=config["settings"], result=result, figures=figures
    )
    files.write_text(folder / REPORT, page)
