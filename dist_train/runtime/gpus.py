"""What can be told of a machine's GPUs without the seconds that importing torch takes."""

import os
import shutil
import subprocess
from contextlib import suppress

DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA's, AMD's, and that of Linux under Windows.


def cpu_was_asked_for() -> bool:
    """Whether the user has hidden the GPUs, or has told Accelerate to use the CPU."""
    gpus_are_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "all").partition(",")[0] in ("", "-1")
    return gpus_are_hidden or os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")


def sign_of_gpus() -> str | None:
    """What shows that this process was given a GPU. In a SLURM job, only the job's own GPUs count."""
    if "SLURM_JOB_ID" in os.environ:
        granted = os.environ.get("SLURM_GPUS_ON_NODE", "0")
        return f"SLURM granted {granted} GPU(s) on this node" if granted != "0" else None
    if shutil.which("nvidia-smi"):
        with suppress(OSError, subprocess.TimeoutExpired):
            if subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=30).stdout.startswith(b"GPU"):
                return "the driver sees a GPU"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return f"CUDA_VISIBLE_DEVICES is {visible}" if visible else None


def may_have_gpu() -> bool:
    """False if work surely goes to the CPU. Otherwise torch has to be asked."""
    return not cpu_was_asked_for() and (any(map(os.path.exists, DEVICE_FILES)) or sign_of_gpus() is not None)
