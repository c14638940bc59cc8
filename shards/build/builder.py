"""`facetrain shards build`: check the request, then extract every input that is not yet in the spool."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path

import cv2

from shards.build import extract
from shards.build.changes import IndexedInputs, SourcesChanged, SpooledInputs
from shards.build.extract import ExtractResult, ExtractTask
from shards.build.listing import Listing
from shards.build.merge import finish, remove_work_folder
from shards.build.records import DoneRecord, ListingMark, StartRecord
from shards.build.request import require_same_settings, require_usable_folder, resolve_settings
from shards.build.spool import Part, has_packed_shards
from shards.build.spool_writer import SpoolWriter
from shards.common import locks
from shards.common.progress import Progress, log
from shards.common.workers import ordered_map, process_pool
from shards.datasets import DatasetReader, open_dataset
from shards.errors import InputError
from shards.faces.detectors import load_detector
from shards.format import FORMAT_VERSION, MANIFEST, ShardSet
from shards.settings import BuildSettings

TASKS_AHEAD_PER_WORKER = 4

_FINDING_FACES: dict[str | None, str] = {"none": "each image is taken whole", "boxes": "cut out by their boxes"}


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
        dataset = open_dataset(settings, sources, labels, out)
        settings = resolve_settings(settings, dataset)

        def new_listing() -> Listing:
            return Listing(dataset, settings)

        if (out / MANIFEST).exists():
            _check_finished_set(pool, workers, out, settings, new_listing())
            return
        log.info(dataset.account)
        if refusal := dataset.account.refusal(max_rejected):
            raise InputError(refusal)
        if settings.detector in ("yunet", "res10"):
            load_detector(settings.detector, settings.threshold)  # Download once, and fail before any work.

        number, count = part or (0, 1)
        this_part = Part(out, number, count)
        require_usable_folder(this_part, settings)
        this_part.folder.mkdir(parents=True, exist_ok=True)
        description = f"{out}, part {number}/{count}" if part else str(out)
        with locks.claim(this_part.folder / "lock", description):
            this_part.write_start_record(_start_record(settings, dataset))
            can_list_again = all(source.is_dir() or source.is_file() for source in sources)  # A pipe cannot be.
            _extract_part(pool, workers, this_part, new_listing, can_list_again)

        if part:
            log.info(f"This part is done. When all {count} are, run: facetrain shards merge {out}")
        else:
            finish(out, pool, workers, max_rejected)


def dry_run(
    sources: Sequence[Path], out: Path, settings: BuildSettings, labels: Sequence[Path], max_rejected: float
) -> str:
    """Return how a build would understand its dataset. No image is read, and nothing is written."""
    dataset = open_dataset(settings, sources, labels, out)
    settings = resolve_settings(settings, dataset)
    account = dataset.account
    if not account.usable and not account.faults:  # A build learns these only as it goes.
        account.count(dataset.items())
    lines = [str(account), f"Faces: {_FINDING_FACES.get(settings.detector, f'found by {settings.detector}')}"]
    if refusal := account.refusal(max_rejected):
        lines.append(f"A build would stop here. {refusal}")
    return "\n".join(lines)


def _start_record(settings: BuildSettings, dataset: DatasetReader) -> StartRecord:
    return StartRecord(
        settings=settings.model_dump(), labels=dataset.labels, layout=dataset.layout, face_ratios=dataset.face_ratios
    )


def _extract_part(
    pool: Executor, workers: int, part: Part, new_listing: Callable[[], Listing], can_list_again: bool
) -> None:
    """Changed sources are refused, unless files were missing before. Then the work is redone from the first change."""
    spooled = SpooledInputs(part.spool_files(), part.inputs_done())
    may_redo = spooled.lacked_files and can_list_again and not has_packed_shards(part.out)
    while True:
        try:
            _extract_remaining(pool, workers, part, new_listing(), spooled)
            return
        except SourcesChanged as change:
            if not may_redo:
                raise _changed_sources_error(part.out, change) from None
            log.info("Some files were missing before, and the sources have changed since. Reading on from the change.")
            part.forget_from(change.ordinal)


def _extract_remaining(pool: Executor, workers: int, part: Part, listing: Listing, spooled: SpooledInputs) -> None:
    inputs_done = part.inputs_done()
    if inputs_done:
        log.info(f"Resuming after {inputs_done:,} inputs.")
    with closing(Progress("Read", "images")) as progress, closing(SpoolWriter(part.folder)) as writer:
        for result in _run_tasks(pool, workers, listing.extraction_tasks(part, spooled)):
            if len(result.rows):
                writer.add(result.rows, result.mark)
                progress.advance(len(result.rows), result.fraction_done)
    part.write_done_record(DoneRecord(inputs=listing.mark()))


def _check_finished_set(pool: Executor, workers: int, out: Path, settings: BuildSettings, listing: Listing) -> None:
    """Refuse unless the finished set in `out` is what this build would make."""
    data = ShardSet(out)
    require_same_settings(out, data.manifest.settings, settings)
    try:
        _compare_sources(pool, workers, data, listing)
    except SourcesChanged as change:
        raise _changed_sources_error(out, change) from None
    remove_work_folder(out)
    log.info(f"{out} is already built from these inputs.")


def _compare_sources(pool: Executor, workers: int, data: ShardSet, listing: Listing) -> None:
    """Every file is read again, since one may have been replaced by another of its size."""
    indexed = IndexedInputs(data)
    with closing(Progress("Compared", "batches of images")) as progress:
        for result in _run_tasks(pool, workers, listing.comparison_tasks(indexed)):
            # Only the inputs that the build rejected give rows. One that now gives a crop has changed.
            for row in result.rows.select(["ordinal", "key", "source", "reason"]).to_pylist():
                if not row["reason"] and row["key"] not in indexed:
                    raise SourcesChanged(ordinal=row["ordinal"], source=row["source"])
            progress.advance(1, result.fraction_done)
    if data.manifest.format_version < FORMAT_VERSION:  # Its digest is of the labels as that release read them.
        if not indexed.are_all_claimed():
            raise SourcesChanged(ordinal=0)
        log.warning(f"An earlier release built {data.name}, so its images were compared, but not its labels.")
    elif listing.mark() != ListingMark(**data.manifest.inputs):
        raise SourcesChanged(ordinal=0)


def _run_tasks(pool: Executor, workers: int, tasks: Iterable[ExtractTask]) -> Iterator[ExtractResult]:
    return ordered_map(pool, extract.run, tasks, TASKS_AHEAD_PER_WORKER * workers)


def _changed_sources_error(out: Path, change: SourcesChanged) -> InputError:
    which = f"{change.source} is not the file" if change.source else "The sources' files or labels are not those"
    return InputError(f"{which} that {out} was built from. Put them back as they were, or build into another --out.")
