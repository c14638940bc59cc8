"""Finding weight files: in the folder that FACETRAIN_WEIGHTS names, else in the cache, else by download."""

import os
from dataclasses import dataclass
from pathlib import Path

from shards.errors import InputError
from shards.files import sha256


def local_copy(name: str) -> Path | None:
    folder = os.environ.get("FACETRAIN_WEIGHTS")
    if not folder:
        return None
    if not Path(folder).is_dir():
        raise InputError(f"FACETRAIN_WEIGHTS is {folder}, which is not a folder.")
    path = Path(folder, name)
    return path if path.is_file() else None


def unreachable(name: str, url: str, error: Exception) -> InputError:
    return InputError(
        f"Could not download {url} ({type(error).__name__}). Fetch it on a machine with a network, "
        f"save it as {name} in a folder, and name that folder in FACETRAIN_WEIGHTS."
    )


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str

    def path(self) -> Path:
        name = self.url.rpartition("/")[2]
        if path := local_copy(name):
            if sha256(path) != self.sha256:
                raise InputError(f"{path} is not the published file (sha256 {self.sha256}). Fetch {self.url} again.")
            return path
        import pooch

        try:
            return Path(pooch.retrieve(self.url, f"sha256:{self.sha256}", name, pooch.os_cache("facetrain")))
        except (OSError, ValueError) as error:
            raise unreachable(name, self.url, error) from None
