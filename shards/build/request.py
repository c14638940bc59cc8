"""Checking what a build is asked to do against the dataset, and against the work that its folder already holds."""

from pathlib import Path
from typing import Any

from shards.build.spool import Part, has_packed_shards
from shards.common import files
from shards.datasets import DatasetReader
from shards.errors import InputError, differences
from shards.format import WORK
from shards.settings import BuildSettings
from shards.tables import name_key


def resolve_settings(settings: BuildSettings, dataset: DatasetReader) -> BuildSettings:
    """Fill in what the format decides, and refuse settings that cannot work together."""
    resolved = settings.model_copy(
        update={
            "detector": settings.detector or dataset.detector,
            "keep_labels": [name_key(name) for name in settings.keep_labels],
            "main_label": settings.main_label and name_key(settings.main_label),
        }
    )
    _check_detector(resolved, dataset)
    return resolved


def _check_detector(settings: BuildSettings, dataset: DatasetReader) -> None:
    detector = settings.detector
    if detector == "boxes" and not dataset.has_boxes:
        raise InputError(
            "--detector boxes needs boxes: columns of x, y, w and h or of two corners, or VGGFace2's loose_bb files."
        )
    if settings.align and detector != "yunet":
        raise InputError("--align needs the landmarks that only --detector yunet finds.")
    if settings.face_ratio and detector != "none":
        raise InputError("--face-ratio describes images that are not cropped. To frame detected faces, use --margin.")
    if dataset.has_several_faces and detector != "boxes":
        raise InputError("The label file has several boxes for one image. Use --detector boxes to keep them apart.")


def require_same_settings(out: Path, before: dict[str, Any], settings: BuildSettings) -> None:
    """Refuse `settings` unless they are those that `out` was built with."""
    changed = differences(BuildSettings(**before).model_dump(), settings.model_dump())
    if changed:
        raise InputError(
            f"{out} was built with other settings: {'; '.join(changed)}. Repeat them, or use another --out."
        )


def require_usable_folder(part: Part, settings: BuildSettings) -> None:
    """Refuse a folder that holds the user's own files, or crops from a build that `part` cannot join."""
    out = part.out
    if not (out / WORK).is_dir():
        files.require_empty(out, "build", but=[WORK])
    for other in Part.all_in(out):
        if not other.spool_files():
            continue
        before = other.start_record().settings
        if not has_packed_shards(out):  # The main label matters only once shards are packed.
            before["main_label"] = settings.main_label
        require_same_settings(out, before, settings)
        if other.of != part.of:
            raise InputError(f"{out} was begun in {other.of} part(s), not {part.of}. Repeat that --part.")
