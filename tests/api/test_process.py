"""What calls of the library do to the process that makes them, and how they show their progress."""

import logging
import os
import pty
import re
import subprocess
import sys

import pytest

import facetrain
from tests.api.test_functions import SMALL
from tests.support import ENV, Program, largest_gap, last_weights, launcher, read_json

EVERYTHING = """
import logging, multiprocessing, os, random, signal, sys, threading
before_imports = dict(os.environ)
import facetrain
assert not {"torch", "numpy"} & set(sys.modules)
for name in facetrain.__all__:
    getattr(facetrain, name)
assert dict(os.environ) == before_imports, set(os.environ.items()) ^ set(before_imports.items())

import cv2, matplotlib, numpy, torch
from accelerate import PartialState
photos, out, SMALL = sys.argv[1], sys.argv[2], eval(sys.argv[3])
os.chdir(out)
cv2.setNumThreads(2)
torch.set_num_threads(2)
signal.signal(signal.SIGTERM, lambda *_: None)


def state():
    logger = logging.getLogger("facetrain")
    return {
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "seeds": (random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "threads": (torch.get_num_threads(), cv2.getNumThreads()),
        "torch": (torch.is_grad_enabled(), torch.backends.cudnn.benchmark, torch.distributed.is_initialized()),
        "accelerate": dict(PartialState._shared_state),
        "matplotlib": {name: value for name, value in dict.items(matplotlib.rcParams)},
        "logging": (logger.level, logger.propagate, logger.handlers[:], logging.root.level, logging.root.handlers[:]),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "children": multiprocessing.active_children(),
    }


def check(name):
    changed = {key for key, value in state().items() if value != before[key]}
    assert not changed, (name, changed, set(os.environ.items()) ^ set(before["environment"].items()))


assert matplotlib.rcParams["axes.spines.top"]
before = state()
calls = {
    "build": lambda: facetrain.build(photos, format="csv", detector="boxes", out="shards"),
    "train": lambda: facetrain.train("shards", out="run", max_steps=2, **SMALL)._repr_html_(),
    "evaluate": lambda: facetrain.evaluate("run", data="shards", out="scores", loader="dali"),
    "predict": lambda: facetrain.predict("run", photos + "/person0001", detector="none"),
    "load_model": lambda: facetrain.load_model("run", detector="none").predict(photos + "/person0001"),
    "explain": lambda: facetrain.explain("run", steps=1),
    "export": lambda: facetrain.export("run"),
    "FaceLoader": lambda: list(facetrain.FaceLoader("shards", image_size=32)),
    "a build after all that": lambda: facetrain.build(photos, format="csv", detector="boxes", out="again"),
}
for name, call in calls.items():
    call()
    check(name)
try:
    facetrain.train("shards", out="diverged", max_steps=4, lr=1e30, optimizer="sgd", **SMALL)
except facetrain.FacetrainError:
    check("a failure")
    thread = threading.Thread(target=facetrain.build, args=[photos], kwargs={"format": "csv", "out": "threaded"})
    thread.start()
    thread.join()
    check("a thread")
    print("all is as it was:", os.listdir("threaded"))
"""

ON_RANKS = """
import sys
import facetrain, torch
data, out, SMALL = sys.argv[1], sys.argv[2], eval(sys.argv[3])
for name in ("first", "second"):
    run = facetrain.train(data, out=f"{out}/{name}", max_steps=3, **SMALL)
scores = facetrain.evaluate(run, data=data)
try:
    facetrain.evaluate(run, data=data, class_map="absent.yaml")
except facetrain.InputError as error:
    print(f"rank {torch.distributed.get_rank()}: {scores.scores.n} images; {error}", flush=True)
"""


@pytest.mark.slow
def test_the_process_is_left_as_it_was_found(drawn, tmp_path):
    said = Program([sys.executable, "-c", EVERYTHING, drawn, tmp_path, repr(SMALL)]).finish()
    assert re.search("all is as it was: .*manifest.json", said)


@pytest.mark.slow
def test_a_script_under_a_launcher_may_make_several_calls(shard_set, tmp_path):
    (tmp_path / "script.py").write_text(ON_RANKS)
    said = Program([*launcher(2, program=[tmp_path / "script.py"]), shard_set, tmp_path, repr(SMALL)]).finish()
    scored = read_json(tmp_path / "second/test/metrics.json")["n"]
    assert said.count("with 2 process(es)") == 2
    assert all(f"rank {rank}: {scored} images; absent.yaml: No such file" in said for rank in (0, 1))
    assert largest_gap(last_weights(tmp_path / "first"), last_weights(tmp_path / "second")) == 0


def test_a_terminal_gets_a_bar_and_a_log_gets_none(drawn, tmp_path):
    def build(name, stderr):
        command = [sys.executable, "-m", "dist_train", "shards", "build", drawn, "--format", "csv", "--out"]
        return subprocess.run([*command, tmp_path / name], stdout=subprocess.PIPE, stderr=stderr, env=os.environ | ENV)

    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    assert build("watched", terminal).returncode == 0
    assert re.search(r"\rPacked +\d+%\|", os.read(screen, 1 << 16).decode())
    logged = build("logged", subprocess.PIPE)
    assert logged.returncode == 0 and b"\r" not in logged.stderr + logged.stdout
    os.close(screen)
    os.close(terminal)


def test_the_callers_logging_decides_what_is_shown(shard_set, tmp_path, caplog, capsys):
    def dry_run():
        facetrain.train(shard_set, out=tmp_path, dry_run=True, **SMALL)
        return capsys.readouterr().err

    assert "Using the CPU loader" in dry_run()
    with caplog.at_level(logging.WARNING, "facetrain"):
        assert dry_run() == ""
    with caplog.at_level(logging.INFO):
        assert dry_run() == "" and "Using the CPU loader" in caplog.text


@pytest.mark.usefixtures("shared")
def test_warnings_go_to_the_callers_own_handlers(run, tmp_path, caplog, capsys):
    """pytest has given the root logger a handler, and left its level at WARNING."""
    (tmp_path / "note.txt").write_text("no photo")
    facetrain.explain(run, images=tmp_path / "note.txt", steps=1, out=tmp_path / "out")
    printed = capsys.readouterr().err
    assert "has no map" in caplog.text and "has no map" not in printed and "Maximising" in printed
