"""Finding weight files: in the folder that FACETRAIN_WEIGHTS names, else in the cache, else by download."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from shards.common.files import sha256
from shards.errors import InputError


class NotFetched(InputError):
    """A weight file is not on this machine, and could not be downloaded or was not to be."""


def cache_folder() -> Path:
    """Return the folder for all that can be downloaded or computed again."""
    return Path(platformdirs.user_cache_dir("facetrain"))


def local_copy(name: str) -> Path | None:
    """Return the file of that name in the folder that FACETRAIN_WEIGHTS names, or None if there is none."""
    folder = os.environ.get("FACETRAIN_WEIGHTS")
    if not folder:
        return None
    if not Path(folder).is_dir():
        raise InputError(f"FACETRAIN_WEIGHTS is {folder}, which is not a folder.")
    path = Path(folder, name)
    return path if path.is_file() else None


def unreachable(model: str, name: str, url: str, error: Exception) -> NotFetched:
    """Return the error for a failed download, which says how to do without a network."""
    return NotFetched(
        f"Could not download {url} ({type(error).__name__}). On a machine with a network, run `facetrain fetch "
        f"{model} --out DIR` or save it as DIR/{name}. Then set FACETRAIN_WEIGHTS to DIR."
    )


@dataclass(frozen=True)
class Download:
    """A published file. Its URL must name a tag or a commit wherever the host has those, since branches move."""

    model: str  # What `facetrain fetch` calls it.
    url: str
    sha256: str
    earlier_editions: tuple[str, ...] = ()  # The sha256 of older files that serve as well, if the user has one.

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def path(self, *, download: bool = True) -> Path:
        """Return the path of a checked copy of the file. Without `download`, a missing one raises `NotFetched`."""
        path = local_copy(self.name)
        if path is None:
            return self._from_cache(download)
        actual = sha256(path)
        if actual not in (self.sha256, *self.earlier_editions):
            raise InputError(
                f"{path} is not the published file: its sha256 is {actual}, not {self.sha256}. Fetch {self.url} again."
            )
        return path

    def _from_cache(self, download: bool) -> Path:
        name = self.name
        cache = cache_folder()
        is_cached = (cache / name).exists()
        if is_cached and sha256(cache / name) == self.sha256:
            return cache / name
        if not download and not is_cached:
            raise NotFetched(name)
        import pooch  # That takes as long as a whole prediction.

        try:
            return Path(pooch.retrieve(self.url, f"sha256:{self.sha256}", name, cache))
        except OSError as error:
            raise unreachable(self.model, name, self.url, error) from None
        except ValueError:  # This is how pooch reports a wrong hash.
            raise InputError(
                f"{self.url} was downloaded, but has the wrong hash: its sha256 should be {self.sha256}. It was "
                f"discarded. A proxy may have answered in the publisher's place. Save the real file as DIR/{name}, "
                "and set FACETRAIN_WEIGHTS to DIR."
            ) from None
