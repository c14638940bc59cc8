"""`facetrain shards combine`: work out the new set's rows, put them in the spool, and merge that as a build's."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from shards import reasons
from shards.build.merge import finish, remove_work_folder
from shards.build.records import DoneRecord, ListingMark, StartRecord
from shards.build.spool import Part
from shards.combine import spooling
from shards.combine.corrections import Corrector
from shards.combine.framing import FramingPlan, plan_framing
from shards.combine.rows import SetRows, read_rows
from shards.combine.spooling import Spooler
from shards.combine.uniting import merge_repeats, origins_of, titles_of, unite_labels, unite_splits
from shards.common import files, locks
from shards.common.progress import Progress, log
from shards.common.workers import ordered_map, process_pool
from shards.errors import InputError, unknown_name
from shards.format import MANIFEST, ORIGIN, WORK, LabelInfo, ShardSet
from shards.tables import name_key
from shards.tables.column import Column, any_known


@dataclass(frozen=True)
class Changes:
    """What is to be different in the new set."""

    corrections: Sequence[Path] = ()
    drops: Sequence[Path] = ()
    class_map: Mapping[str, str | None] = field(default_factory=dict)
    main_label: str | None = None
    keep_labels: Sequence[str] = ()


def combine(folders: Sequence[Path], out: Path, changes: Changes, *, workers: int) -> None:
    """Make the shard set `out` from those in `folders`, which are only read."""
    with process_pool(workers) as pool:
        sets = _open_sets(folders, out)
        job = _job_digest(sets, changes)
        if _is_finished(out, job):
            return
        rows, labels = _new_rows(sets, changes)
        plan = plan_framing(sets)
        start = _start_record(sets, labels, plan, changes)

        part = Part(out, 0, 1)
        _require_usable_folder(out, job)
        part.folder.mkdir(parents=True, exist_ok=True)
        with locks.claim(part.folder / "lock", str(out)):
            part.write_start_record(start)
            tasks = Spooler(rows, sets, plan, part.folder, job).tasks()
            with closing(Progress("Read", "faces")) as progress:
                done = 0
                for count in ordered_map(pool, spooling.run, tasks, 2 * workers):
                    done += count
                    progress.advance(count, done / len(rows))
            part.write_done_record(DoneRecord(inputs=ListingMark(len(rows), job)))
        del rows, tasks  # The merge needs the memory.
        finish(out, pool, workers, max_rejected=1)


def _open_sets(folders: Sequence[Path], out: Path) -> list[ShardSet]:
    real_paths = [folder.resolve() for folder in folders]
    if len(set(real_paths)) < len(real_paths):
        raise InputError("The same shard set was given twice.")
    for folder, real_path in zip(folders, real_paths, strict=True):
        if out.resolve().is_relative_to(real_path):
            raise InputError(f"--out must lie outside {folder}, which is left as it is.")
    return [ShardSet(folder) for folder in folders]


def _job_digest(sets: Sequence[ShardSet], changes: Changes) -> str:
    """Return a digest of all that decides the new set."""
    tables = [[files.sha256(path) for path in paths] for paths in (changes.corrections, changes.drops)]
    inputs = [[title, data.fingerprint] for title, data in zip(titles_of(sets), sets, strict=True)]
    return files.digest([inputs, tables, dict(changes.class_map), changes.main_label, list(changes.keep_labels)])[:32]


def _is_finished(out: Path, job: str) -> bool:
    if not (out / MANIFEST).exists():
        return False
    if ShardSet(out).manifest.inputs["digest"] != job:
        raise _other_job_error(out)
    remove_work_folder(out)
    log.info(f"{out} is already combined from these inputs.")
    return True


def _require_usable_folder(out: Path, job: str) -> None:
    if not (out / WORK).is_dir():
        files.require_empty(out, "build", but=[WORK])
    if any(mark.digest != job for part in Part.all_in(out) for mark in part.marks()):
        raise _other_job_error(out)


def _other_job_error(out: Path) -> InputError:
    return InputError(f"{out} was made from other sets, tables or settings. Repeat those, or use another --out.")


def _new_rows(sets: Sequence[ShardSet], changes: Changes) -> tuple[SetRows, dict[str, LabelInfo]]:
    """Return the new set's inputs and its labels."""
    rows = read_rows(sets)
    labels = unite_labels(rows, sets, [name_key(name) for name in changes.keep_labels], changes.class_map)
    origins = origins_of(rows, sets)
    corrector = Corrector(rows, labels, origins)
    corrector.correct(changes.corrections)
    corrector.drop(changes.drops)
    merge_repeats(rows)

    has_label = any_known((column for name, column in rows.labels.items() if name != ORIGIN), len(rows))
    rows.reasons = rows.reasons.or_else(Column.wherever(~has_label, reasons.ROW_WITHOUT_LABEL))
    if rows.reasons.known.all():
        raise InputError("No face would be left in the new set.")
    unite_splits(rows, sets)
    if len(sets) > 1:
        rows.labels[ORIGIN] = origins = origins.compacted()
        labels[ORIGIN] = LabelInfo(classes=origins.names)
    return rows, labels


def _start_record(
    sets: Sequence[ShardSet], labels: dict[str, LabelInfo], plan: FramingPlan, changes: Changes
) -> StartRecord:
    manifests = [data.manifest for data in sets]
    shared = [name for name in labels if all(name in manifest.labels for manifest in manifests)]
    preferred = [name for name in (manifests[0].main_label, *shared) if name in shared and name != ORIGIN]
    main_label = name_key(changes.main_label) if changes.main_label else next(iter([*preferred, *labels]))
    if main_label not in labels:
        raise unknown_name("label", main_label, labels)

    formats = {manifest.settings["format"] for manifest in manifests}
    changed = {
        "format": formats.pop() if len(formats) == 1 else "combined",
        "main_label": main_label,
        "keep_labels": [],
        "columns": [],
        "max_size": max(manifest.settings["max_size"] for manifest in manifests),
    }
    return StartRecord(
        settings=plan.settings.model_copy(update=changed).model_dump(),
        labels=labels,
        framing=plan.framing,
        knows_copies=len(sets) == 1 and sets[0].knows_copies,
        combined_from={title: data.fingerprint for title, data in zip(titles_of(sets), sets, strict=True)},
    )
