"""Running an exported model on a CPU, with no torch."""

import json
from pathlib import Path

import numpy as np
import onnxruntime

from dist_train.models.metadata import FORMAT_VERSION, ModelMetadata
from dist_train.tasks.target import Outputs
from shards.common import files
from shards.errors import InputError, one_line
from shards.faces.photo import Pixels

INPUT = "images"
METADATA_KEY = "facetrain"  # Among the file's properties: all of model.json.
# A CPU is fastest while a batch's activations stay in its cache, unless the weights are too large for that anyway.
BATCH_PIXELS = 2 * 3 * 96**2
LARGE_MODEL = 200 << 20  # bytes
LARGE_MODEL_BATCH = 8


def as_planes(images: Pixels) -> Pixels:
    """N×H×W×3 images as the file takes them: N×3×H×W."""
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2))


class OnnxRunner:
    """A model in ONNX Runtime. A call takes one core, and several threads may call it at once."""

    takes_one_core = True

    def __init__(self, content: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self.properties: dict[str, str] = self.session.get_modelmeta().custom_metadata_map
        self._is_large = len(content) > LARGE_MODEL

    def __call__(self, images: Pixels) -> Outputs:
        """The table that the targets read, for N×H×W×3 images."""
        planes = as_planes(images)
        size = LARGE_MODEL_BATCH if self._is_large else max(1, BATCH_PIXELS // (3 * images.shape[1] ** 2))
        batches = (planes[start : start + size] for start in range(0, len(planes), size))
        return np.concatenate([np.column_stack(self.session.run(None, {INPUT: batch})) for batch in batches])


def open_exported(path: Path) -> tuple[OnnxRunner, ModelMetadata]:
    """Open a file that `export` wrote."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. `facetrain export RUN` writes a model, and with --int8 a faster one.")
    content = path.read_bytes()
    try:
        runner = OnnxRunner(content)
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise InputError(f"{path} is no ONNX model, or is damaged: {one_line(error)}") from None
    if METADATA_KEY not in runner.properties:
        raise InputError(f"{path} does not say how to find and frame faces. Give its run, or export that again.")
    metadata = json.loads(runner.properties[METADATA_KEY])
    files.check_version(path, metadata["format_version"], FORMAT_VERSION)
    return runner, ModelMetadata.model_validate(metadata)
