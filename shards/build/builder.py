"""`facetrain shards build`: check the request, then extract every input that is not yet in the spool."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path

import cv2

from shards import files, locks
from shards.build import extract
from shards.build.listing import Listing, changed
from shards.build.merge import finish, tidy
from shards.build.spool import Part, Writer
from shards.datasets import Dataset, open_dataset
from shards.detectors import load_detector
from shards.errors import InputError, differences, unknown
from shards.format import INDEX_COLUMNS, MANIFEST, WORK, ShardSet
from shards.progress import Progress, log
from shards.settings import BuildSettings
from shards.sources import members
from shards.tables import fold
from shards.workers import in_order, processes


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
    with processes(workers) as pool:
        dataset = open_dataset(settings, sources, labels)
        settings = _resolve(settings, dataset)
        listing = Listing(dataset.items(members(sources, out, tars=dataset.reads_tars)), settings)
        if (out / MANIFEST).exists():
            _check_finished(out, settings, listing)
            return
        if settings.detector in ("yunet", "res10"):
            load_detector(settings.detector, settings.threshold)  # Download once, and fail before any work.
        share = Part(out, *(part or (0, 1)))
        _check_folder(out, settings, share)
        share.folder.mkdir(parents=True, exist_ok=True)
        with locks.claim(share.folder / "lock", f"{out}, part {share.number}/{share.of}" if part else str(out)):
            _extract(pool, workers, listing, share, settings, dataset)
        if part:
            log.info(f"This part is done. When all {share.of} are, run: facetrain shards merge {out}")
        else:
            finish(out, pool, workers, max_rejected)


def _resolve(settings: BuildSettings, dataset: Dataset) -> BuildSettings:
    """Fill in what the format decides, and refuse settings that cannot work together."""
    keep, main = list(map(fold, settings.keep_labels)), settings.main_label and fold(settings.main_label)
    for name in (*keep, main):
        if name and dataset.labels and name not in dataset.labels:
            raise unknown("label", name, dataset.labels)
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


def _check_finished(out: Path, settings: BuildSettings, listing: Listing) -> None:
    manifest = ShardSet(out).manifest
    _refuse_other_settings(out, manifest.settings, settings)
    listing.walk()
    if listing.reached() != (manifest.inputs["count"], manifest.inputs["digest"]):
        raise changed(out)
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


def _extract(
    pool: Executor, workers: int, listing: Listing, part: Part, settings: BuildSettings, dataset: Dataset
) -> None:
    labels = {name: label.model_dump() for name, label in dataset.labels.items()}
    about = {"labels": labels, "layout": dataset.layout, "face_ratios": dataset.face_ratios}
    part.write_note("started", {"settings": settings.model_dump(), **about})
    if done := part.reached()[0]:
        log.info(f"Resuming after {done:,} inputs.")
    with closing(Progress("Read", "images")) as progress, closing(Writer(part.folder)) as writer:
        for batch, reached, position in in_order(pool, extract.run, listing.tasks(part), 4 * workers):
            writer.add(batch, *reached)
            progress.advance(len(batch), position)
    count, digest = listing.reached()
    part.write_note("done", {"inputs": {"count": count, "digest": digest}})
