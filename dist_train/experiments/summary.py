"""An experiment's tables, figures and report, from whichever of its runs have finished."""

from pathlib import Path
from typing import Any

from dist_train.experiments.folder import ExperimentFolder, ExperimentPlan
from dist_train.experiments.table import ERROR, PAPER, TIME, StudyTable
from dist_train.experiments.timing import batch_times
from dist_train.models.store import MODEL, move_record_out
from dist_train.reporting import figures, tables
from dist_train.reporting.report import REPORT, write_page
from dist_train.training.run import CONFIG, RunFolder
from shards.common import owned
from shards.common.owned import OnConflict
from shards.common.text import format_table
from shards.errors import without_folders
from shards.tables import fill_csv

LEGEND = "Ranges are 95% intervals over the test identities, for one training run."


def summarise(folder: ExperimentFolder, *, faces: bool = False) -> dict[str, str]:
    """Returns why each unfinished run is so."""
    plan = folder.plan()
    for name in plan.tasks:
        move_record_out(folder.run(name) / MODEL)
    failures = {
        name: without_folders(folder.why_unfinished(name))
        for name, task in plan.tasks.items()
        if not folder.is_finished(name, task)
    }
    timed = [row.run for key, rows in plan.rows.items() for row in rows if "batch_time" in plan.studies[key].columns]
    timings, device = batch_times(folder, (name for name in timed if folder.scores(name, None)))
    for name in ("tables", "figures"):
        (folder.path / name).mkdir(exist_ok=True)
    studies = [_study(folder, plan, key, timings, device) for key in plan.studies]

    text = tables.markdown_text
    parts = [f"# {text(plan.title)}", LEGEND]
    for study in studies:
        parts += [f"## {text(study['title'])}", tables.markdown(study["rows"]), text(" ".join(study["notes"]))]
        print(study["title"], format_table(study["rows"]), "", sep="\n")
    for title, lines in {"Departures": plan.departures, "Unfinished": list(map(": ".join, failures.items()))}.items():
        parts += [f"## {title}", "\n".join(f"- {text(line)}" for line in lines)] * bool(lines)
    _write(folder.path / "results.md", "\n\n".join(filter(None, parts)))

    runs = {}
    for key, rows in plan.rows.items():
        for row in rows:
            if row.run not in runs:
                run, labels = (
                    RunFolder(folder.run(row.run)),
                    (value for axis, value in row.labels.items() if axis != "scored_on"),
                )
                runs[row.run] = (
                    f"{key}: {', '.join(labels)}",
                    (run.folder / CONFIG).exists() and run.content(faces=faces),
                )
    content = plan.model_dump(include={"title", "datasets", "departures"})
    write_page(
        folder.path / REPORT,
        "experiment",
        OnConflict.SET_ASIDE,
        legend=LEGEND,
        studies=studies,
        runs=runs,
        failures=failures,
        **content,
    )
    print(f"See {folder.path / REPORT}, and tables/ and figures/ beside it.")
    return failures


def _write(path: Path, text: str) -> None:
    owned.write_text(path, text + "\n", OnConflict.SET_ASIDE)


def _study(
    folder: ExperimentFolder, plan: ExperimentPlan, key: str, timings: dict[str, float], device: str
) -> dict[str, Any]:
    """Write a study's files, and return what the report shows of it."""
    study, rows = plan.studies[key], plan.rows[key]
    scores = [folder.scores(row.run, row.scored_on) for row in rows]
    table = StudyTable(study, rows, scores, timings)
    shown, (header, *numbers) = table.text(), table.numbers()
    _write(folder.path / "tables" / f"{key}.md", tables.markdown(shown))
    _write(folder.path / "tables" / f"{key}.tex", tables.latex(shown, len(table.axes)))
    with owned.writing(folder.path / "tables" / f"{key}.csv", OnConflict.SET_ASIDE) as temporary:
        fill_csv(temporary, header, numbers)
    labels, panels = table.panels()
    figure = (
        figures.estimates(
            ", ".join(shown[0][: len(table.axes)]), labels, panels, percent=[name for name in panels if name != TIME]
        )
        if panels
        else None
    )
    for kind in ("pdf", "png"):
        path = folder.path / "figures" / f"{key}.{kind}"
        owned.remove(path)
        if figure:
            with owned.writing(path) as temporary:
                figure.savefig(temporary, format=kind, dpi=200)
    left_out = sum(sum(found["not_scored"].values()) for found in scores if found)
    notes = {
        study.note: True,
        f"A mean is over {study.mean_over}, ± its standard error.": len(table.lines) > len(rows),
        "The error per class is the classes' mean ± their deviation.": ERROR in panels,
        f"Times are of predicting in fp32, on {device}.": TIME in panels,
        "All datasets are framed alike, as the tightest is.": study.score_on,
        "Some images could not be scored; each evaluation's metrics.json says how many and why.": left_out,
        f"The column “{PAPER}” is from its authors' data and code, and was not measured here.": study.paper,
    }
    return {
        "title": study.title or key,
        "rows": shown,
        "labels": len(table.axes),
        "has_paper": bool(study.paper),
        "notes": [note for note, applies in notes.items() if note and applies],
        "figure": figure and figures.chart_url(figure),
        "confusions": table.confusions,
    }
