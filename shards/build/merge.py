"""Turning finished parts into a shard set. A build on one machine is a merge of one part."""

import shutil
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from shards.build import pack, spool
from shards.build.audit import audit
from shards.build.losses import refuse_great_losses
from shards.build.plan import Classes, Rows, copy_groups, leak_groups, plan_shards
from shards.build.spool import Part
from shards.common import files, locks
from shards.common.progress import Progress
from shards.common.workers import ordered_map, process_pool
from shards.errors import InputError, differences, unknown_name
from shards.faces.crop import face_ratio
from shards.faces.framing import measured, sample_places
from shards.format import DUPLICATES, INDEX, MANIFEST, REJECTED, WORK, Framing, LabelInfo, Manifest, Shard, Summary
from shards.settings import BuildSettings


def merge(out: Path, workers: int, max_rejected: float = 0.5) -> None:
    with process_pool(workers) as pool:
        finish(out, pool, workers, max_rejected)


def tidy(out: Path) -> None:
    shutil.rmtree(out / WORK, ignore_errors=True)


def finish(out: Path, pool: Executor, workers: int, max_rejected: float) -> None:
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
    tidy(out)


def _assemble(out: Path, pool: Executor, workers: int, max_rejected: float) -> None:
    parts, about = _agreeing_parts(out)
    settings = BuildSettings(**about["settings"])
    if not (spools := [path for part in parts for path in part.spools()]):
        raise InputError(f"The sources hold no images. Expected {about['layout']}.")
    rows = Rows(spools)
    if len(rows["key"]) != about["inputs"]["count"]:
        raise spool.damaged(out / WORK / "*", f"{len(rows['key']):,} inputs, not {about['inputs']['count']:,}")
    classes = Classes(rows, {name: LabelInfo(**label) for name, label in about["labels"].items()}, settings.keep_labels)
    rows.columns["copy_group"] = copy_groups(rows)
    summary = audit(out, rows, classes)
    main_label = settings.main_label or next(iter(classes.labels), "")
    refuse_great_losses(out, rows, classes, main_label, about["layout"], max_rejected)
    if main_label not in classes.labels:
        raise unknown_name("label", main_label, classes.labels)
    framing = _framing(settings, about["face_ratios"], summary)
    measuring = pool.submit(measured, framing, _sample(rows)) if settings.detector in ("none", "boxes") else None
    shards = _write_shards(out, pool, workers, rows, classes, main_label, settings.shard_size)
    Manifest(
        settings=about["settings"],
        inputs=about["inputs"],
        main_label=main_label,
        labels=classes.labels,
        framing=measuring.result() if measuring else framing,
        summary=summary,
        files={name: files.sha256(out / name) for name in (INDEX, REJECTED, DUPLICATES)},
        shards=shards,
    ).write(out)


def _agreeing_parts(out: Path) -> tuple[list[Part], dict[str, Any]]:
    if not (parts := Part.all_in(out)):
        raise InputError(f"No part of {out} has been built.")
    notes = {part: {**(part.note("started") or {}), **done} for part in parts if (done := part.note("done"))}
    count = next(iter(notes), parts[0]).of
    if any(part.of != count for part in notes):
        raise InputError(
            f"The parts in {out / WORK} come from builds with different --part counts. Delete one build's."
        )
    if missing := sorted(set(range(count)) - {part.number for part in notes}):
        raise InputError(f"{out} lacks finished parts: {', '.join(f'{n}/{count}' for n in missing)}. Build them first.")
    first, about = next(iter(notes.items()))
    for part, note in notes.items():
        found = differences(about["settings"], note["settings"])
        if found or note["inputs"] != about["inputs"]:
            raise InputError(
                f"Part {part.number}/{count} does not match part {first.number}/{count}: "
                f"{'; '.join(found) or 'it saw other files or labels'}. Delete {part.folder} and build it again."
            )
    return list(notes), about


def _write_shards(
    out: Path, pool: Executor, workers: int, rows: Rows, classes: Classes, main_label: str, shard_size: int
) -> list[Shard]:
    planned = plan_shards(rows, classes, main_label, shard_size)
    groups = leak_groups(*(rows[name][rows.kept] for name in ("identity_hash", "content_hash", "copy_group")))
    pieces = [out / WORK / f"index-{number}.arrow" for number in range(len(planned))]

    def task(number: int) -> pack.Task:
        members = planned[number].members
        kept = rows.kept[members]
        codes = {name: classes.of(name, kept) for name in classes.labels}
        places = list(rows.locate(kept))
        path, piece, copies = planned[number].path, pieces[number], rows["copy_group"][kept]
        return pack.Task(out, path, piece, places, groups[members], copies, classes.labels, codes, main_label)

    shards: list[Shard] = []
    progress = Progress("Packed", "samples")
    for plan, sha256 in zip(
        planned, ordered_map(pool, pack.run, map(task, range(len(planned))), 2 * workers), strict=True
    ):
        count, size = len(plan.members), (out / plan.path).stat().st_size
        place = {"path": plan.path, "split": plan.split, "main_class": plan.main_class}
        shards.append(Shard.model_validate({**place, "count": count, "size": size, "sha256": sha256}))
        progress.advance(count, len(shards) / len(planned))
    progress.close()

    schema = spool.read(pieces[0]).schema.remove_metadata()
    repetitive = ["split", "shard", "identity", "crop_size", *classes.labels]
    compression = {name: "none" if name == "photo_sketch" else "snappy" for name in schema.names}
    with (
        files.atomic(out / INDEX, out / WORK) as temporary,
        pq.ParquetWriter(temporary, schema, use_dictionary=repetitive, compression=compression) as writer,
    ):
        for piece, shard in zip(pieces, shards, strict=True):
            writer.write_batch(spool.read(piece), row_group_size=shard.count)
    return shards


def _framing(settings: BuildSettings, known: dict[str, float], summary: Summary) -> Framing:
    if settings.detector != "none":
        return Framing(face_ratio=face_ratio(settings.margin), aligned=settings.align)
    return Framing(face_ratio=settings.face_ratio or known.get(str(summary.face_sizes["50"]), known.get("any")))


def _sample(rows: Rows) -> list[bytes]:
    by_key = rows.kept[np.argsort(rows["key"][rows.kept])]
    return rows.jpegs(by_key[sample_places(len(by_key))])
