"""What a new user meets: the installed package, the README's commands, and the help."""

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
from functools import partial

import jedi
import pytest

from dist_train.cli.parser import make_parser
from tests.support import ROOT, TINY, Program, csv_rows, read_json
from tools import reference


def parsers(top):
    yield top
    for command in top.subcommands.values():
        yield from parsers(command)


def test_every_flag_has_help():
    for each in parsers(make_parser()):
        assert each.format_help()
        assert all(action.help or isinstance(action, argparse._SubParsersAction) for action in each._actions), each.prog


def test_help_and_info_import_no_torch(shard_set):
    script = "import sys; from dist_train.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "shards", "info", shard_set]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "argparse" in modules and not {"torch", "numpy", "pyarrow"} & set(modules)


@pytest.mark.parametrize("path", reference.GENERATED, ids=lambda path: path.name)
def test_the_generated_files_are_up_to_date(path):
    assert path.read_text() == reference.GENERATED[path](), "Run: python -m tools.reference"


def test_an_editor_completes_keywords_and_results():
    def completions(line):
        script = jedi.Script(f"import facetrain\n{line}", project=jedi.Project(ROOT))
        return {each.name for each in script.complete()}

    assert {"lr_decay=", "lr_decays="} <= completions("facetrain.train('shards', lr_d")
    assert "image_size=" in completions("facetrain.FaceLoader('shards', ima")
    assert "balanced_accuracy" in completions("facetrain.evaluate('run', data='shards').scores.bal")


def test_the_manuals_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles], (
                page,
                anchor,
            )


@pytest.mark.slow
def test_the_readmes_commands_run(shared, tmp_path):
    for split in ("train", "test"):
        with tarfile.open(tmp_path / f"vggface2_{split}.tar.gz", "w:gz") as archive:
            archive.add(shared / "vggface2" / split, split)
    shutil.copytree(shared / "vmer", tmp_path / "vmer")
    shutil.copytree(shared / "vggface2/test", tmp_path / "photos")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    lines = [line for block in blocks for line in block.splitlines()]
    for target in re.findall(r"^make (\w+)", "\n".join(lines), re.MULTILINE):  # One of them is running this test.
        Program(["make", "--dry-run", target]).finish()
    commands = [line for line in lines if not line.startswith(("make ", "pip "))]
    assert len(commands) >= 5
    Program(["bash", "-e", "-c", "\n".join(commands)], cwd=tmp_path).finish()
    assert (
        read_json(tmp_path / "runs/first/test/metrics.json")["n"] == len(csv_rows(tmp_path / "predictions.csv")) == 32
    )
    assert (tmp_path / "runs/first/report.html").exists()


@pytest.mark.slow
@pytest.mark.xdist_group("wheel")
def test_a_wheel_works_outside_the_checkout_and_without_the_extras(installed, tmp_path):
    site = installed.site
    installed = partial(installed.run, cwd=tmp_path)
    assert str(site) in installed("python", "-c", "import dist_train, shards; print(dist_train.__file__)")
    assert (site / "facetrain/__init__.pyi").exists() and (site / "facetrain/py.typed").exists()
    assert re.fullmatch(r"facetrain \d+\.\d+\.\d+\n", installed("facetrain", "--version"))
    assert "synthetic" in installed("facetrain", "demo")
    scores = read_json(tmp_path / "demo/run/test/metrics.json")
    assert scores["balanced_accuracy"] > 0.9 and scores["identity_overlap"]["images"] == 0
    installed("facetrain", "init", ".")
    flags = ["--data", "demo/shards", "--out", "run", *TINY, "--max-steps", 2]
    assert "Install facetrain's `dali" in installed("facetrain", "train", *flags, "--loader", "dali", status=2)
    assert "Install facetrain's `deepspeed`" in installed("facetrain", "train", *flags, "--engine", "zero2", status=2)
    launch = ["python", "-m", "accelerate.commands.launch", "--config_file", "launch/single_gpu.yaml"]
    assert "The model of step 2" in installed(*launch, "-m", "dist_train.main", *flags)
    assert (tmp_path / "slurm/experiment.sbatch").exists() and (
        tmp_path / "launch/experiments/vmer-paper.yaml"
    ).exists()


@pytest.mark.slow
def test_the_gpu_check_runs_small_and_says_what_it_could_not_do(tmp_path):
    parts = ["tests", "nccl", "loader", "mobilenet_v2-96-64"]
    command = [sys.executable, "-m", "tools.gpu_check", *parts, "--small", "--work", tmp_path]
    said = Program(command).finish(seconds=600)  # It hides any GPU.
    verdicts = dict(line.split(maxsplit=1) for line in said.splitlines()[-4:])
    assert verdicts == dict.fromkeys(parts, "passed") | {"tests": "could not run: there is no GPU"}
    assert "| mobilenet_v2 | 32 | 8 |" in said and "| 96 | 64 |" in said
