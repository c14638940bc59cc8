"""Turning finished parts into a shard set. A build on one machine is a merge of one part."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from shards.build import pack, spool
from shards.build.audit import audit
from shards.build.classes import ClassCodes
from shards.build.grouping import find_copy_groups, leak_groups
from shards.build.input_table import InputTable
from shards.build.losses import refuse_great_losses
from shards.build.pack import PackTask
from shards.build.plan import ShardPlan, plan_shards
from shards.build.records import ListingMark, StartRecord
from shards.build.spool import Part
from shards.common import files, locks
from shards.common.progress import Progress
from shards.common.workers import ordered_map, process_pool
from shards.errors import InputError, differences, unknown_name
from shards.faces.crop import face_ratio
from shards.faces.framing import measured, sample_positions
from shards.format import DUPLICATES, INDEX, MANIFEST, REJECTED, WORK, Framing, Manifest, Shard, Summary
from shards.groups import Ints
from shards.settings import BuildSettings

SHARDS_AHEAD_PER_WORKER = 2


class _FinishedPart(NamedTuple):
    part: Part
    start: StartRecord
    listing_end: ListingMark


def merge(out: Path, workers: int, max_rejected: float = 0.5) -> None:
    """Finish the build whose parts are in `out`."""
    with process_pool(workers) as pool:
        finish(out, pool, workers, max_rejected)


def finish(out: Path, pool: Executor, workers: int, max_rejected: float) -> None:
    """Do the work of `merge` in a pool that is already running."""
    if not (out / WORK).is_dir() and not (out / MANIFEST).exists():
        raise InputError(f"{out} holds no parts of a build. Make them with `facetrain shards build --part I/N`.")
    try:
        # Two parts may end together; the second finds the work done.
        with locks.claim(out / WORK / "lock", f"the merge of {out}", wait=True):
            if not (out / MANIFEST).exists():
                _assemble(out, pool, workers, max_rejected)
    except FileNotFoundError:  # The first may clear the lock's folder away while the second waits.
        if not (out / MANIFEST).exists():
            raise
    remove_work_folder(out)


def remove_work_folder(out: Path) -> None:
    shutil.rmtree(out / WORK, ignore_errors=True)


def _assemble(out: Path, pool: Executor, workers: int, max_rejected: float) -> None:
    """Write every file of the shard set. The manifest comes last, since it marks the set as finished."""
    parts = _finished_parts(out)
    _require_agreement(parts)
    _, start, listing_end = parts[0]
    settings = BuildSettings(**start.settings)

    inputs = _read_inputs(out, parts)
    classes = ClassCodes(inputs, start.labels)
    copy_groups = find_copy_groups(inputs, search=not start.knows_copies)
    summary = audit(out, inputs, classes, copy_groups)
    main_label = settings.main_label or next(iter(classes.labels), "")
    refuse_great_losses(out, inputs, classes, main_label, start.layout, max_rejected)
    if main_label not in classes.labels:
        raise unknown_name("label", main_label, classes.labels)

    framing = start.framing or _stated_framing(settings, start.face_ratios, summary)
    needs_measuring = settings.detector in ("none", "boxes") and not start.framing  # No detector of ours framed these.
    plans = plan_shards(inputs, classes, main_label, settings.shard_size)
    tasks = _pack_tasks(out, plans, inputs, classes, copy_groups, main_label)
    with ThreadPoolExecutor(1) as thread:  # In a worker, what it has to say would not reach the caller's log.
        measuring = thread.submit(measured, framing, _crops_to_measure(inputs)) if needs_measuring else None
        shards = _pack_shards(out, pool, workers, plans, tasks)
    _write_index(out, shards, classes.labels)
    Manifest(
        settings=start.settings,
        inputs=asdict(listing_end),
        combined_from=start.combined_from,
        main_label=main_label,
        labels=classes.labels,
        framing=measuring.result() if measuring else framing,
        summary=summary,
        files={name: files.sha256(out / name) for name in (INDEX, REJECTED, DUPLICATES)},
        shards=shards,
    ).write(out)


def _finished_parts(out: Path) -> list[_FinishedPart]:
    """Return all the parts of the build, or refuse if any is not finished."""
    started = Part.all_in(out)
    if not started:
        raise InputError(f"No part of {out} has been built.")
    finished = []
    for part in started:
        if done := part.done_record():
            finished.append(_FinishedPart(part, part.start_record(), done.inputs))

    parts = [part for part, _, _ in finished]
    count = parts[0].of if parts else started[0].of
    if any(part.of != count for part in parts):
        raise InputError(
            f"The parts in {out / WORK} come from builds with different --part counts. Delete one build's."
        )
    missing = sorted(set(range(count)) - {part.number for part in parts})
    if missing:
        names = ", ".join(f"{number}/{count}" for number in missing)
        raise InputError(f"{out} lacks finished parts: {names}. Build them first.")
    return finished


def _require_agreement(parts: Sequence[_FinishedPart]) -> None:
    """Refuse parts that had other settings than the first, or that listed other inputs."""
    first = parts[0]
    for part, start, listing_end in parts[1:]:
        changed = differences(first.start.settings, start.settings)
        if changed or listing_end != first.listing_end or start.labels != first.start.labels:
            raise InputError(
                f"Part {part.number}/{part.of} does not match part {first.part.number}/{part.of}: "
                f"{'; '.join(changed) or 'it saw other files or labels'}. Delete {part.folder} and build it again."
            )


def _read_inputs(out: Path, parts: Sequence[_FinishedPart]) -> InputTable:
    spool_files = [path for finished in parts for path in finished.part.spool_files()]
    if not spool_files:
        raise InputError(f"The sources hold no images. Expected {parts[0].start.layout}.")
    inputs = InputTable(spool_files)
    expected_count = parts[0].listing_end.count
    if len(inputs) != expected_count:
        raise spool.damaged(out / WORK / "*", f"{len(inputs):,} inputs, not {expected_count:,}")
    return inputs


def _stated_framing(settings: BuildSettings, known_ratios: dict[str, float], summary: Summary) -> Framing:
    """Return the framing that follows from the settings or, for whole images, from what is known of the dataset."""
    if settings.detector != "none":
        return Framing(face_ratio=face_ratio(settings.margin), aligned=settings.align)
    median_size = str(summary.face_sizes["50"])
    return Framing(face_ratio=settings.face_ratio or known_ratios.get(median_size, known_ratios.get("any")))


def _crops_to_measure(inputs: InputTable) -> list[bytes]:
    by_key = inputs.kept[np.argsort(inputs.key[inputs.kept])]
    return inputs.read_jpegs(by_key[sample_positions(len(by_key))])


def _index_piece(out: Path, shard_number: int) -> Path:
    """Return the work file that holds one shard's rows of the index."""
    return out / WORK / f"index-{shard_number}.arrow"


def _pack_tasks(
    out: Path,
    plans: Sequence[ShardPlan],
    inputs: InputTable,
    classes: ClassCodes,
    copy_groups: Ints,
    main_label: str,
) -> Iterator[PackTask]:
    kept = inputs.kept
    leak_group_of_kept = leak_groups(inputs.identity_hash[kept], inputs.content_hash[kept], copy_groups[kept])
    for number, plan in enumerate(plans):
        rows = kept[plan.members]
        yield PackTask(
            out=out,
            shard_path=plan.path,
            index_piece=_index_piece(out, number),
            locations=list(inputs.locate(rows)),
            leak_groups=leak_group_of_kept[plan.members],
            copy_groups=copy_groups[rows],
            labels=classes.values(rows),
            main_class_codes=classes.class_codes(main_label, rows),
        )


def _pack_shards(
    out: Path, pool: Executor, workers: int, plans: Sequence[ShardPlan], tasks: Iterable[PackTask]
) -> list[Shard]:
    """Have the workers write the shards, and return the manifest's entry for each."""
    shards: list[Shard] = []
    progress = Progress("Packed", "samples")
    sha256s = ordered_map(pool, pack.run, tasks, SHARDS_AHEAD_PER_WORKER * workers)
    for plan, sha256 in zip(plans, sha256s, strict=True):
        shard = Shard(
            path=plan.path,
            split=plan.split,
            main_class=plan.main_class,
            count=len(plan.members),
            size=(out / plan.path).stat().st_size,
            sha256=sha256,
        )
        shards.append(shard)
        progress.advance(shard.count, len(shards) / len(plans))
    progress.close()
    return shards


def _write_index(out: Path, shards: Sequence[Shard], label_names: Iterable[str]) -> None:
    """Join the shards' pieces of the index into one Parquet file, with a row group for each shard."""
    schema = spool.read(_index_piece(out, 0)).schema.remove_metadata()
    repetitive = ["split", "shard", "identity", "crop_size", *label_names]
    compression = {name: "none" if name == "photo_sketch" else "snappy" for name in schema.names}
    with (
        files.atomic(out / INDEX, out / WORK) as temporary,
        pq.ParquetWriter(temporary, schema, use_dictionary=repetitive, compression=compression) as writer,
    ):
        for number, shard in enumerate(shards):
            writer.write_batch(spool.read(_index_piece(out, number)), row_group_size=shard.count)
