"""Finding weight files: in the folder that FACETRAIN_WEIGHTS names, else in the cache, else by download."""

import os
from dataclasses import dataclass
from pathlib import Path

from shards.errors import InputError
from shards.files import sha256


class NotFetched(InputError):
    pass


def local_copy(name: str) -> Path | None:
    folder = os.environ.get("FACETRAIN_WEIGHTS")
    if not folder:
        return None
    if not Path(folder).is_dir():
        raise InputError(f"FACETRAIN_WEIGHTS is {folder}, which is not a folder.")
    path = Path(folder, name)
    return path if path.is_file() else None


def unreachable(model: str, name: str, url: str, error: Exception) -> NotFetched:
    return NotFetched(
        f"Could not download {url} ({type(error).__name__}). On a machine with a network, run `facetrain fetch "
        f"{model} --out DIR` or save it as DIR/{name}. Then set FACETRAIN_WEIGHTS to DIR."
    )


@dataclass(frozen=True)
class Download:
    model: str  # What `facetrain fetch` calls it.
    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def path(self, *, download: bool = True) -> Path:
        name = self.name
        if path := local_copy(name):
            if sha256(path) != self.sha256:
                raise InputError(f"{path} is not the published file (sha256 {self.sha256}). Fetch {self.url} again.")
            return path
        import pooch

        if not download and not Path(pooch.os_cache("facetrain"), name).exists():
            raise NotFetched(name)
        try:
            return Path(pooch.retrieve(self.url, f"sha256:{self.sha256}", name, pooch.os_cache("facetrain")))
        except (OSError, ValueError) as error:
            raise unreachable(self.model, name, self.url, error) from None
