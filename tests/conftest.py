import gc
import os
import shutil

import pytest
import torch
from hypothesis import settings

from dist_train.config import sizing, templates
from dist_train.experiments import launching
from dist_train.pipelines.experiment import do_planned_run
from shards.synthetic import write_dataset
from tests.support import ROOT, SHARED, TINY, build, cli, write_patchy_photos

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

if SHARED.is_dir():
    os.environ.setdefault("FACETRAIN_WEIGHTS", str(SHARED / "weights"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests/startup")]))
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # Threads that spin for a busy core slow everything tenfold.
    os.environ["OMP_WAIT_POLICY"] = "passive"  # For the jobs that choose their own number of threads.
    torch.set_num_threads(1)


@pytest.fixture
def empty_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that the workers end on short tests, and so at about the same time."""
    with_slow_tests = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in with_slow_tests)


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would search all that has been imported.


def pytest_unconfigure():
    gc.unfreeze()  # Or Triton would report its frozen objects as leaks.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"Only GPU tests may skip in CI: {report.longrepr}"
    return report


@pytest.fixture
def later_release(monkeypatch, tmp_path_factory):
    """Call it to change the `fast` recipe and what `auto` means, as a release might."""

    def upgrade():
        root = tmp_path_factory.mktemp("release")
        recipe = shutil.copytree(templates.ROOT / "launch", root / "launch") / "recipes/fast.yaml"
        recipe.write_text(recipe.read_text().replace("weight_decay: 0.2", "weight_decay: 0.01"))
        monkeypatch.setattr(templates, "ROOT", root)
        monkeypatch.chdir(root)  # Here, ./launch would pass for an edited copy.
        monkeypatch.setattr(sizing, "SMALLEST_BATCH", 16)
        monkeypatch.setattr(sizing, "MOST_EPOCHS", 7)
        monkeypatch.setattr(sizing, "FEW_ROWS", 0)
        monkeypatch.setattr(sizing, "RATE_AT_SMALLEST", 0.1)

    return upgrade


@pytest.fixture
def runs_in_this_process(monkeypatch):
    """An experiment's runs start no process. test_experiment.py tests those that do."""
    monkeypatch.setattr(launching, "run_here", lambda folder, names, _: [do_planned_run(folder.path, n) for n in names])


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip(f"the third-party test data is not at {SHARED}")
    return SHARED


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """360 drawn photos of 60 people, with a labels.csv."""
    folder = tmp_path_factory.mktemp("drawn")
    write_dataset(folder, people=60, photos_each=6)
    return folder


@pytest.fixture(scope="session")
def shard_set(drawn, tmp_path_factory):
    out = tmp_path_factory.mktemp("set") / "shards"
    build(drawn, out, "--format", "csv", "--detector", "boxes", "--shard-size", 40)
    return out


@pytest.fixture(scope="session")
def patchy_set(tmp_path_factory):
    """900 pictures whose colours show an `age`, a `tint` and a `side`. A third of each label is missing, at random."""
    folder = tmp_path_factory.mktemp("patchy")
    write_patchy_photos(folder / "photos", 900)
    build(folder / "photos", folder / "shards", "--format", "csv", "--detector", "none", "--main-label", "tint")
    return folder / "shards"


@pytest.fixture(scope="session")
def patchy_run(patchy_set):
    out = patchy_set.parent / "run"
    flags = ["--label", "tint", "age", "side", "--max-steps", 150, "--lr", 0.003, "--schedule", "cosine"]
    cli("train", "--data", patchy_set, "--out", out, *TINY, *flags)
    return out


@pytest.fixture(scope="session")
def faces(shared, tmp_path_factory):
    """The real VGGFace2 photos, built with the defaults."""
    out = tmp_path_factory.mktemp("faces") / "shards"
    build(shared / "vggface2", out, "--format", "vmer", "--labels", shared / "vmer")
    return out


@pytest.fixture(scope="session")
def run(shard_set, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "run"
    cli("train", "--data", shard_set, "--out", out, *TINY, "--max-steps", 30, "--lr", 0.003)
    return out
