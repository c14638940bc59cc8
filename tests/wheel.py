"""facetrain as a user has it: installed from a wheel, outside the checkout and without the extras."""

import sysconfig
import venv
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import BIN, ROOT, Program

NO_EXTRAS = "import sys; sys.modules['deepspeed'] = sys.modules['nvidia.dali'] = None"


class Installation(NamedTuple):
    python: Path
    site: Path

    def run(self, *command, cwd, status=0):
        environment = {"PATH": f"{self.python.parent}:/usr/bin:/bin", "PYTHONPATH": ""}
        return Program(command, environment, cwd=cwd).finish(status, seconds=600)  # The demo takes minutes.


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Its dependencies are this environment's, with DALI and DeepSpeed made absent."""
    folder = tmp_path_factory.mktemp("wheel")
    Program([BIN / "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT]).finish()
    venv.create(folder / "env", symlinks=True)
    python, site = folder / "env/bin/python", next(folder.glob("env/lib/*/site-packages"))
    Program([BIN / "pip", "--python", python, "install", "--no-deps", *folder.glob("*.whl")]).finish()
    (site / "borrowed.pth").write_text(f"{sysconfig.get_path('purelib')}\n{NO_EXTRAS}\n")
    return Installation(python, site)
