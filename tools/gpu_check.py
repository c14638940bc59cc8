"""Everything that only a GPU can show. It needs no network and no dataset.

    python -m tools.gpu_check [PART ...] [--work DIR] [--small]

Each part is cut off before nine minutes, and what it has printed by then stands. With --small, the parts that can do so
run on a CPU too; that checks this script, and its figures mean nothing.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tools.benchmark import loading, training
from tools.benchmark.common import Bench, facetrain, gpu_name, markdown

ROOT = Path(__file__).parents[1]
LIMIT = 530  # seconds
PYTEST = ["pytest", "hypothesis", "psutil"]
TINY = ["--backbone", "timm/test_resnet", "--weights", "none", "--image-size", "32", "--max-steps", "5"]


def _tests(bench: Bench, small: bool, *, paths: list[str], which: str = "") -> None:
    """Files are named, since collecting the others would import packages that a GPU machine may lack."""
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-k", which, "-p", "no:cacheprovider"]
    subprocess.run([*command, *(f"tests/dist_train/{path}.py" for path in paths)], cwd=ROOT, check=True)


def _launch(bench: Bench, small: bool, *, engines: list[str]) -> None:
    """A rank on each GPU. With one GPU, NCCL still starts, but sends nothing."""
    import torch

    gpus = torch.cuda.device_count()
    print(facetrain("doctor", "--data", bench.crops()) if "ddp" in engines else "", end="")
    for engine in engines[: 1 if small else None]:
        with tempfile.TemporaryDirectory(dir=bench.work) as out:
            flags = ["--data", bench.crops(), "--out", out, "--engine", engine, "--val-fraction", 0.01, *TINY]
            print(
                facetrain("train", *flags, *["--compress-gradients"] * (engine == "ddp" and gpus > 1), ranks=gpus or 2)
            )


def _loader(bench: Bench, small: bool) -> None:
    bench.only = "^96 64$" if small else ""
    markdown(loading.dali(bench, "cpu" if gpu_name() == "no GPU" else "cuda"))


def _training(bench: Bench, small: bool, *, case: tuple[str, int, int]) -> None:
    markdown(training.training(bench, [(case[0], 32, 8) if small else case], compiling=not small))


# What each part runs, the modules that it needs, and whether it means anything without a GPU.
PARTS: dict[str, tuple[Callable[[Bench, bool], None], list[str], bool]] = {
    "tests": (partial(_tests, paths=["training/test_runs"], which="not dali"), PYTEST, False),
    "dali": (
        partial(_tests, paths=["data/test_dali", "training/test_runs"], which="dali"),
        [*PYTEST, "nvidia.dali"],
        False,
    ),
    "graphs": (partial(_tests, paths=["training/test_speedups"], which="not compile"), PYTEST, False),
    "compile": (partial(_tests, paths=["training/test_speedups"], which="compile"), PYTEST, False),
    "nccl": (partial(_launch, engines=["ddp"]), [], True),
    "deepspeed": (partial(_launch, engines=["zero2", "zero1", "zero2-offload", "zero3"]), ["deepspeed"], True),
    "loader": (_loader, ["nvidia.dali"], True),
} | {
    "-".join(map(str, case)): (partial(_training, case=case), ["webdataset"], True)
    for case in training.PAPER + training.LARGE
}


def _obstacle(name: str, small: bool) -> str | None:
    _, modules, on_cpu = PARTS[name]
    if gpu_name() == "no GPU" and not (small and on_cpu):
        return "there is no GPU"
    for module in modules:
        if not importlib.util.find_spec(module.partition(".")[0]) or not importlib.util.find_spec(module):
            return f"{module} is not installed"
    return None


def _in_time(command: list[str]) -> str:
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as part:
        try:
            return "FAILED" if part.wait(LIMIT) else "passed"
        except subprocess.TimeoutExpired:
            return f"FAILED: cut off after {LIMIT} s; what it compiled is kept, so try it again"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(part.pid, signal.SIGKILL)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(PARTS)} (default: all)")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "facetrain-gpu-check"), help="scratch")
    parser.add_argument("--small", action="store_true", help="tiny models and data, and no compiling")
    parser.add_argument("--here", action="store_true", help="run one part in this process, with no time limit")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    (work := given.work.resolve()).mkdir(parents=True, exist_ok=True)
    if given.here:
        PARTS[given.parts[0]][0](
            Bench(work, seconds=0.2, samples=2000) if given.small else Bench(work, seconds=8), given.small
        )
        return 0
    verdicts = {}
    for name in given.parts or PARTS:
        print(f"== {name}, on {gpu_name()}", flush=True)
        command = [
            sys.executable,
            "-m",
            "tools.gpu_check",
            name,
            "--here",
            f"--work={work}",
            *["--small"] * given.small,
        ]
        verdicts[name] = (
            f"could not run: {obstacle}" if (obstacle := _obstacle(name, given.small)) else _in_time(command)
        )
    print(*(f"{name:24} {verdict}" for name, verdict in verdicts.items()), sep="\n")
    return any("FAILED" in verdict for verdict in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
