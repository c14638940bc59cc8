"""What the tests share: running the real command, and reading what it wrote."""

import contextlib
import csv
import io
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from safetensors.torch import load_file

from dist_train.cli import main
from shards.common import files
from shards.datasets import LABEL_SEPARATOR, open_dataset
from shards.format import INDEX, WORK, Framing, LabelInfo, Manifest, Shard, ShardSet, Summary
from shards.settings import BuildSettings
from tests.forked import Forked
from tests.in_turn import SEPARATOR

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
BIN = Path(sys.executable).parent
ENV = {"PATH": f"{BIN}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}
FORKED_PYTHON = "forked-python"  # As the first word of a command; see forked.py.
TINY_NETWORK = ["--backbone", "timm/test_convnext", "--weights", "none"]  # It has no BatchNorm and no dropout.
TINY_STEPS = ["--image-size", 32, "--batch-size", 16, "--precision", "fp32", "--patience", 0]
TINY = [*TINY_NETWORK, *TINY_STEPS]


def cli(*arguments, status=0):
    """Run `facetrain` in this process, and return all that it printed."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            found = main(list(map(str, arguments)))
        except SystemExit as exit:
            found = exit.code
    assert found == status, output.getvalue()
    return output.getvalue()


def build(source, out, *flags, status=0):
    sources = source if isinstance(source, list) else [source]
    return cli("shards", "build", *sources, "--out", out, *flags, status=status)


def reader(format, *sources, labels=(), **settings):
    """A dataset, opened as a build would open it."""
    return open_dataset(
        BuildSettings(format=format, **settings), sources, labels, Path(tempfile.gettempdir(), "no out")
    )


def listed(format, *sources, **options):
    """A dataset's inputs, each with its known labels as a dict, and without its file."""
    dataset = reader(format, *sources, **options)
    found = []
    for item in dataset.items():
        values = zip(dataset.labels, item.labels.split(LABEL_SEPARATOR), strict=False)
        found.append(item._replace(labels={name: value for name, value in values if value}, member=None))
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launcher(ranks, config="cpu", program=("dist_train/main.py",)):
    """The start of a command for `Program`."""
    if ranks == 1 and config == "cpu":
        return [FORKED_PYTHON, *program]
    config_file = f"launch/{config}.yaml"
    how = ["--config_file", config_file, "--num_processes", ranks, "--main_process_port", free_port()]
    return [FORKED_PYTHON, "-m", "accelerate.commands.launch", *how, *program]


def in_turn(commands, ranks, config="cpu"):
    """Start one job that runs these `facetrain` commands in turn. `finish_each` gives what each printed."""
    listed = json.dumps([list(map(str, words)) for words in commands])
    return Program([*launcher(ranks, config, ["-m", "tests.in_turn"]), listed])


def patched(folder, code, ranks=2):
    """The command for `facetrain train` on ranks that each run `code` first."""
    (folder / "patched.py").write_text(f"{code}\nfrom dist_train.cli import run\nrun()\n")
    return launcher(ranks, program=[folder / "patched.py", "train"])


class Program:
    """A real process, with all that it starts."""

    def __init__(self, command, env=(), cwd=ROOT, **options):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        words = list(map(str, command))
        env = {**os.environ, **ENV, **dict(env)}
        if words[0] == FORKED_PYTHON:
            self.process = Forked(words[1:], env, cwd, self._log.name)
        else:
            self.process = subprocess.Popen(
                words, cwd=cwd, env=env, stdout=self._log, stderr=subprocess.STDOUT, start_new_session=True, **options
            )

    @property
    def output(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")

    def family(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.process.pid)
            return [parent, *parent.children(recursive=True)]
        return []

    def ranks(self):
        """The processes that a launcher has started, in their order."""
        return sorted(psutil.Process(self.process.pid).children(), key=lambda rank: (rank.create_time(), rank.pid))

    def until(self, condition, seconds=240):
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline or (self.process.poll() is not None and not condition()):
                self.kill()
                raise AssertionError(f"It never got there:\n{self.output}")
            time.sleep(0.005)
        return self

    def kill(self):
        for member in self.family():
            with contextlib.suppress(ProcessLookupError):
                os.kill(member.pid, signal.SIGKILL)
        self.process.wait()

    def finish(self, status=0, seconds=300):
        self.until(lambda: self.process.poll() is not None, seconds)
        assert self.process.returncode == status, self.output[-6000:]
        return self.output

    def finish_each(self):
        return self.finish().split(SEPARATOR)


def index_of(folder):
    return pq.read_table(folder / INDEX).to_pylist()


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(path.read_text())


def metric_lines(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def contents(folder):
    return {str(path.relative_to(folder)): files.sha256(path) for path in sorted(folder.rglob("*")) if path.is_file()}


def crop_of(folder, row):
    jpeg = (folder / row["shard"]).read_bytes()[row["offset"] :][: row["size"]]
    return Image.open(io.BytesIO(jpeg))


def picture(path, seed=0, size=(24, 24)):
    """A small image that no other seed gives."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)).save(path, "JPEG")
    return path


def touch(folder, *names):
    """Make empty files, which will do wherever no image is read."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def blob(seed, side=64):
    """A smooth picture that no other seed gives, and that survives being saved again."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)).resize((side, side))


def save(image, path, quality=90):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=quality)


def write_patchy_photos(folder, count):
    """The red channel grows with the age, with noise; the green one shows the tint, and the blue one the side."""
    random = np.random.default_rng(0)
    lines = ["file,split,tint,age,age_group,side"]
    for number in range(count):
        age, tint, side = int(random.integers(3, 70)), random.choice(3, p=[0.6, 0.3, 0.1]), random.integers(2)
        colour = [40 + 2.5 * (age + random.normal(0, 3)), 50 + 70 * tint, 80 + 90 * side]
        pixels = np.array(colour) + 0.3 * (np.asarray(blob(number, 32)) - 128.0)
        save(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), folder / f"{number}.jpg")
        group = "0-19" if age < 20 else "20-39" if age < 40 else "40+"
        values = [["pale", "mid", "deep"][tint], age, ["left", "right"][side]]
        tint, age, side = (value if random.random() < 2 / 3 else "" for value in values)
        lines.append(f"{number}.jpg,{'test' if number % 3 == 0 else 'train'},{tint},{age},{group},{side}")
    (folder / "labels.csv").write_text("\n".join(lines))


def index_only(folder, codes, groups, classes, shard_size=8192):
    """A shard set with a `train` index and no images, laid out as the builder would. It is enough for the sampler."""
    order = np.argsort(codes, kind="stable")
    codes, groups = np.asarray(codes)[order], np.asarray(groups, np.uint64)[order]
    shards = [
        Shard(path=f"train/{code}-{start}.tar", split="train", main_class=classes[code], count=count, size=0, sha256="")
        for code, size in enumerate(np.bincount(codes).tolist())
        for start in range(0, size, shard_size)
        if (count := min(shard_size, size - start))
    ]
    (folder / WORK).mkdir(parents=True)
    table = pa.table({"label": pa.array(classes).take(codes), "leak_group": groups})
    with pq.ParquetWriter(folder / INDEX, table.schema) as writer:
        for shard, end in zip(shards, np.cumsum([shard.count for shard in shards]), strict=True):
            writer.write_table(table.slice(end - shard.count, shard.count))
    empty = {name: {} for name in Summary.model_fields} | {"overlap": []}
    Manifest(
        settings={},
        inputs={},
        main_label="label",
        labels={"label": LabelInfo(classes=classes)},
        framing=Framing(face_ratio=None),
        summary=Summary(**empty),
        files={INDEX: files.sha256(folder / INDEX)},
        shards=shards,
    ).write(folder)
    return ShardSet(folder)


def last_weights(run, name="model"):
    path = sorted((run / "checkpoints").glob("step-*"))[-1] / f"{name}.safetensors"
    return {key: value.clone() for key, value in load_file(path).items()}


def largest_gap(one, other):
    assert one.keys() == other.keys()
    return max(float((one[name] - other[name]).abs().max()) for name in one)


def losses(run):
    """Each logged step with its loss."""
    return [(line["step"], line["loss"]) for line in metric_lines(run) if "loss" in line]
