"""`facetrain shards build`: check the request, then extract every input that is not yet in the spool."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path

import cv2

from shards.build import extract
from shards.build.earlier import Changed, Indexed, Spooled
from shards.build.listing import Listing
from shards.build.merge import finish, tidy
from shards.build.spool import Part, Writer
from shards.common import files, locks
from shards.common.progress import Progress, log
from shards.common.workers import ordered_map, process_pool
from shards.datasets import Dataset, open_dataset
from shards.errors import InputError, differences, unknown_name
from shards.faces.detectors import load_detector
from shards.format import INDEX_COLUMNS, MANIFEST, WORK, ShardSet
from shards.settings import BuildSettings
from shards.sources import members
from shards.tables import name_key


def build(
    sources: Sequence[Path],
    out: Path,
    settings: BuildSettings,
    labels: Sequence[Path] = (),
    *,
    workers: int,
    part: tuple[int, int] | None = None,
    max_rejected: float = 0.5,
) -> None:
    """Build a shard set or, with `part` (number from 0, count), one share of it for `merge` to finish."""
    cv2.setNumThreads(1)  # There is a process a core, and a fork would hang on any threads that OpenCV had started.
    with process_pool(workers) as pool:
        dataset = open_dataset(settings, sources, labels)
        settings = _resolve(settings, dataset)

        def listing() -> Listing:
            return Listing(dataset.items(members(sources, out, tars=dataset.reads_tars)), settings)

        if (out / MANIFEST).exists():
            _check_finished(pool, workers, out, settings, listing())
            return
        if settings.detector in ("yunet", "res10"):
            load_detector(settings.detector, settings.threshold)  # Download once, and fail before any work.
        share = Part(out, *(part or (0, 1)))
        _check_folder(out, settings, share)
        share.folder.mkdir(parents=True, exist_ok=True)
        with locks.claim(share.folder / "lock", f"{out}, part {share.number}/{share.of}" if part else str(out)):
            _note_start(share, settings, dataset)
            can_list_again = all(source.is_dir() or source.is_file() for source in sources)
            _extract(pool, workers, listing, share, can_list_again)
        if part:
            log.info(f"This part is done. When all {share.of} are, run: facetrain shards merge {out}")
        else:
            finish(out, pool, workers, max_rejected)


def _resolve(settings: BuildSettings, dataset: Dataset) -> BuildSettings:
    """Fill in what the format decides, and refuse settings that cannot work together."""
    keep, main = list(map(name_key, settings.keep_labels)), settings.main_label and name_key(settings.main_label)
    for name in (*keep, main):
        if name and dataset.labels and name not in dataset.labels:
            raise unknown_name("label", name, dataset.labels)
    if main and keep and main not in keep:
        raise InputError(f"--main-label {main} is not among --keep-labels.")
    if taken := set(keep or dataset.labels) & set(INDEX_COLUMNS):
        raise InputError(f"A label cannot be called {min(taken)!r}, as the index is. Rename it, or use --keep-labels.")
    detector = settings.detector or dataset.detector
    if detector == "boxes" and not dataset.has_boxes:
        raise InputError("--detector boxes needs boxes: x, y, w and h columns, or VGGFace2's loose_bb files.")
    if settings.align and detector != "yunet":
        raise InputError("--align needs the landmarks that only --detector yunet finds.")
    if settings.face_ratio and detector != "none":
        raise InputError("--face-ratio describes images that are not cropped. To frame detected faces, use --margin.")
    if dataset.has_several_faces and detector != "boxes":
        raise InputError("The label file has several boxes for one image. Use --detector boxes to keep them apart.")
    return settings.model_copy(update={"detector": detector, "keep_labels": keep, "main_label": main})


def _refuse_other_settings(out: Path, before: dict[str, object], settings: BuildSettings) -> None:
    if found := differences(before, settings.model_dump()):
        raise InputError(f"{out} was built with other settings: {'; '.join(found)}. Repeat them, or use another --out.")


def _refusal(out: Path, change: Changed) -> InputError:
    which = f"{change.args[1]} is not the file" if change.args[1] else "The sources' files or labels are not those"
    return InputError(f"{which} that {out} was built from. Put them back as they were, or build into another --out.")


def _check_finished(pool: Executor, workers: int, out: Path, settings: BuildSettings, listing: Listing) -> None:
    """Every file is read again, since one may have been replaced by another of its size."""
    data = ShardSet(out)
    _refuse_other_settings(out, data.manifest.settings, settings)
    indexed = Indexed(data)
    try:
        with closing(Progress("Compared", "batches of images")) as progress:
            for tried_again, _, position in ordered_map(pool, extract.run, listing.checks(indexed), 4 * workers):
                for row in tried_again.select(["ordinal", "key", "source", "reason"]).to_pylist():
                    if not row["reason"] and not indexed.has(row["key"]):
                        raise Changed(row["ordinal"], row["source"])
                progress.advance(1, position)
        if listing.reached() != (data.manifest.inputs["count"], data.manifest.inputs["digest"]):
            raise Changed(0, None)
    except Changed as change:
        raise _refusal(out, change) from None
    tidy(out)
    log.info(f"{out} is already built from these inputs.")


def _check_folder(out: Path, settings: BuildSettings, share: Part) -> None:
    if not (out / WORK).is_dir():
        files.require_empty(out, "build", but=[WORK])
    for other in Part.all_in(out):
        if other.spools():
            before = (other.note("started") or {})["settings"]
            if not any(out.glob("*/*.tar")):  # The main label matters only once shards are packed.
                before["main_label"] = settings.main_label
            _refuse_other_settings(out, before, settings)
            if other.of != share.of:
                raise InputError(f"{out} was begun in {other.of} part(s), not {share.of}. Repeat that --part.")


def _note_start(part: Part, settings: BuildSettings, dataset: Dataset) -> None:
    labels = {name: label.model_dump() for name, label in dataset.labels.items()}
    about = {"labels": labels, "layout": dataset.layout, "face_ratios": dataset.face_ratios}
    part.write_note("started", {"settings": settings.model_dump(), **about})


def _extract(pool: Executor, workers: int, listing: Callable[[], Listing], part: Part, can_list_again: bool) -> None:
    """Changed sources are refused, unless files were missing before. Then the work is redone from the first change."""
    out = part.folder.parents[1]
    spooled = Spooled(part.spools(), part.done())
    may_redo = spooled.lacked_files and can_list_again and not any(out.glob("*/*.tar"))
    while True:
        try:
            return _extract_rest(pool, workers, listing(), part, spooled)
        except Changed as change:
            if not may_redo:
                raise _refusal(out, change) from None
            log.info("Some files were missing before, and the sources have changed since. Reading on from the change.")
            part.forget_from(change.args[0])


def _extract_rest(pool: Executor, workers: int, listing: Listing, part: Part, spooled: Spooled) -> None:
    if done := part.done():
        log.info(f"Resuming after {done:,} inputs.")
    with closing(Progress("Read", "images")) as progress, closing(Writer(part.folder)) as writer:
        for batch, reached, position in ordered_map(pool, extract.run, listing.tasks(part, spooled), 4 * workers):
            if len(batch):
                writer.add(batch, *reached)
                progress.advance(len(batch), position)
    count, digest = listing.reached()
    part.write_note("done", {"inputs": {"count": count, "digest": digest}})
