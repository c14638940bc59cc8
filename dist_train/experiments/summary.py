"""An experiment's tables, figures and report, from whichever of its runs have finished."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dist_train.experiments import findings
from dist_train.experiments.cells import ERROR, TIME, WITHOUT_COPIES
from dist_train.experiments.definition import Study
from dist_train.experiments.folder import LAST_LAYER, PREDICTED, SCORED_ON, ExperimentFolder, ExperimentPlan
from dist_train.experiments.table import PAPER, StudyTable
from dist_train.experiments.timing import Timings, batch_times
from dist_train.models.store import move_record_out
from dist_train.reporting import figures, tables
from dist_train.reporting.pages import write_page
from dist_train.reporting.run_report import RunView, view_of
from dist_train.scores.overview import FEW_LABELS
from dist_train.scores.types import Scores
from shards.common import owned
from shards.common.owned import OnConflict
from shards.common.text import format_table
from shards.errors import without_folders
from shards.tables import fill_csv

LEGEND = "Beside each score is its 95% interval over the test identities, for one training run."


class StudyView(NamedTuple):
    """What is shown of a study."""

    title: str
    sentences: list[str]
    table: StudyTable
    notes: list[str]
    figure: str | None  # A data URL.


class ExperimentSummary(NamedTuple):
    """What an experiment has come to so far."""

    title: str
    studies: dict[str, StudyView]
    departures: list[str]
    failures: dict[str, str]  # Why each unfinished run is so.
    report: Path

    def pointer(self) -> str:
        return f"See {self.report}, and tables/ and figures/ beside it."

    def as_text(self) -> str:
        texts = [
            "\n".join([study.title, format_table(study.table.text()), *study.notes]) for study in self.studies.values()
        ]
        if self.departures:
            texts.append("\n- ".join(["Departures", *self.departures]))
        return "\n\n".join([self.title, *texts, self.pointer()])


def summarise(folder: ExperimentFolder, *, faces: bool = False) -> ExperimentSummary:
    """Write tables/, figures/, results.md and report.html."""
    plan = folder.plan()
    for name in plan.tasks:
        move_record_out(folder.run(name).model)
    failures = {
        name: without_folders(folder.why_unfinished(name))
        for name, task in plan.tasks.items()
        if not folder.is_finished(name, task)
    }
    timed = [row.run for key, rows in plan.rows.items() for row in rows if "batch_time" in plan.studies[key].columns]
    timings = batch_times(folder, {name for name in timed if folder.scores(name, None)})
    (folder.path / "tables").mkdir(exist_ok=True)
    (folder.path / "figures").mkdir(exist_ok=True)
    studies = {key: _write_study(folder, plan, key, timings) for key in plan.studies}
    summary = ExperimentSummary(plan.title, studies, plan.departures, failures, folder.report_file)

    _write(folder.path / "results.md", "\n\n".join(_markdown(plan, summary)))
    write_page(
        folder.report_file,
        "experiment",
        OnConflict.SET_ASIDE,
        title=plan.title,
        datasets=plan.datasets,
        departures=plan.departures,
        legend=LEGEND,
        studies=studies.values(),
        runs=_run_views(folder, plan, faces=faces),
        failures=failures,
    )
    return summary


def _write(path: Path, text: str) -> None:
    owned.write_text(path, text + "\n", OnConflict.SET_ASIDE)


def _markdown(plan: ExperimentPlan, summary: ExperimentSummary) -> Iterator[str]:
    escaped = tables.markdown_text
    yield f"# {escaped(plan.title)}"
    yield LEGEND
    for study in summary.studies.values():
        yield f"## {escaped(study.title)}"
        yield tables.markdown(study.table.text())
        if study.notes:
            yield escaped(" ".join(study.notes))
    unfinished = [f"{name}: {reason}" for name, reason in summary.failures.items()]
    for title, items in {"Departures": plan.departures, "Unfinished": unfinished}.items():
        if items:
            yield f"## {title}"
            yield "\n".join(f"- {escaped(item)}" for item in items)


def _run_views(folder: ExperimentFolder, plan: ExperimentPlan, *, faces: bool) -> dict[str, tuple[str, RunView | None]]:
    """Each run's title, from the first study that has it, and its report if it has begun."""
    views = {}
    for key, rows in plan.rows.items():
        for row in rows:
            if row.run in views:
                continue
            run = folder.run(row.run)
            within_a_run = (SCORED_ON, LAST_LAYER, PREDICTED)
            labels = ", ".join(value for axis, value in row.labels.items() if axis not in within_a_run)
            views[row.run] = f"{key}: {labels}", view_of(run, run.result(), faces=faces) if run.exists() else None
    return views


def _write_study(folder: ExperimentFolder, plan: ExperimentPlan, key: str, timings: Timings) -> StudyView:
    study, rows = plan.studies[key], plan.rows[key]
    scores = [folder.scores_of_row(row) for row in rows]
    table = StudyTable(study, rows, scores, timings.milliseconds)
    _write_tables(folder.path / "tables", key, table)
    chart = _write_charts(folder.path / "figures", key, table)
    notes = list(_notes(study, table, scores, timings.device))
    return StudyView(study.title or key, findings.summary(table), table, notes, chart)


def _write_tables(folder: Path, key: str, table: StudyTable) -> None:
    text = table.text()
    _write(folder / f"{key}.md", tables.markdown(text))
    _write(folder / f"{key}.tex", tables.latex(text, len(table.axes)))
    header, *numbers = table.numbers()
    with owned.writing(folder / f"{key}.csv", OnConflict.SET_ASIDE) as temporary:
        fill_csv(temporary, header, numbers)


def _write_charts(folder: Path, key: str, table: StudyTable) -> str | None:
    """Write the chart as PDF and PNG, and return it as a data URL. There is none until some run has finished."""
    paths: Mapping[str, Path] = {kind: folder / f"{key}.{kind}" for kind in ("pdf", "png")}
    for path in paths.values():
        owned.remove(path)
    labels, panels = table.panels()
    if not panels:
        return None
    heading = ", ".join(table.header()[: len(table.axes)])
    chart = figures.estimates(heading, labels, panels, percent=table.percent_panels())
    for kind, path in paths.items():
        with owned.writing(path) as temporary:
            figures.save(chart, temporary, kind)
    return figures.chart_url(chart)


def _lacks_images(scores: Scores, *, whole_split: bool) -> bool:
    scored_all_the_same = scores.with_seen.n - scores.n if whole_split and scores.with_seen else 0
    return sum(scores.not_scored.values()) > scored_all_the_same


def _notes(study: Study, table: StudyTable, scores: Sequence[Scores | None], device: str) -> Iterator[str]:
    _, panels = table.panels()
    if study.note:
        yield study.note
    if len(table.lines) > len(scores):
        yield f"A mean is over {study.mean_over}, ± its standard error."
    if any(panel.endswith(ERROR) for panel in panels):
        yield "The error per class is the classes' mean ± their deviation."
    if TIME in panels:
        yield f"Times are of predicting in fp32, on {device}."
    if any(len(of_row.labels) > FEW_LABELS for of_row in scores if of_row):
        yield "Means are over the labels that have classes. Each run's report has all of them."
    if study.score_on:
        yield "All datasets are framed alike, as the tightest is."
    if study.whole_split:
        yield (
            f"As in the papers, a score is of the whole test split. “{WITHOUT_COPIES}” leaves out the copies of photos "
            "that the model trained or validated on, and so do the scores of classes and groups."
        )
    if any(_lacks_images(of_row, whole_split=study.whole_split) for of_row in scores if of_row):
        yield "Some images could not be scored; each evaluation's metrics.json says how many and why."
    if study.paper:
        yield f"The column “{PAPER}” is from its authors' data and code, and was not measured here."
