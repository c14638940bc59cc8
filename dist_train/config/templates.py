"""The files of launch/ and slurm/ that come with facetrain, and users' copies of them."""

import shutil
from pathlib import Path

from shards.common import owned
from shards.errors import InputError

_PACKAGE = Path(__file__).parents[1]
_RELEASED_CHECKSUMS = Path(__file__).with_name("released-templates.txt")
ROOT = _PACKAGE if (_PACKAGE / "launch").is_dir() else _PACKAGE.parent  # In a wheel, and in a checkout.


def built_in(kind: str) -> dict[str, Path]:
    """Our `recipes` or `experiments`, by name."""
    return {path.stem: path for path in sorted((ROOT / "launch" / kind).glob("*.yaml"))}


def edited_copy(template: Path, folder: Path | None = None) -> Path | None:
    """The user's edited copy of a recipe or experiment of ours, where `facetrain init .` puts it.

    If a file of the user's lies in another such `folder`, the copy beside that file comes first.
    """
    candidates = [template.relative_to(ROOT)]
    if folder and folder.name == template.parent.name:
        candidates.insert(0, folder / template.name)
    copy = next((path for path in candidates if path.is_file() and not path.samefile(template)), None)
    if not copy or not owned.is_users_file(copy):
        return None
    checksum = owned.checksum(copy)
    is_unedited = checksum == owned.checksum(template) or checksum in _RELEASED_CHECKSUMS.read_text()
    return None if is_unedited else copy.resolve()


def copy_out(folder: Path) -> list[Path]:
    """Copy launch/ and slurm/ into `folder`, and return the copies."""
    launch, slurm = copies = [folder / "launch", folder / "slurm"]
    for copy in copies:
        if copy.exists():
            raise InputError(f"{copy} exists already, and may hold your edits. Choose another folder.")
    shutil.copytree(ROOT / "launch", launch)
    shutil.copytree(ROOT / "slurm", slurm)
    owned.begin_ledger(launch)
    for file in launch.glob("*/*.yaml"):  # So that a later release can tell which of them have been edited.
        owned.record(file, owned.checksum(file))
    return copies
