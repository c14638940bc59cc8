"""An exported model in 8-bit integers, by ONNX Runtime's static quantisation."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from dist_train.prediction.onnx_runner import INPUT, as_planes
from shards.errors import FacetrainError, one_line
from shards.faces.photo import Pixels

CALIBRATION_IMAGES = 256
IMAGES_AT_A_TIME = 4
LAYERS = ["Conv", "Gemm", "MatMul"]
# With these too, a convolutional network stays in integers from end to end. In a transformer they would carry the
# residual stream, whose few huge values leave no precision for the others.
BETWEEN_LAYERS = ["Add", "Clip", "Relu", "MaxPool", "Concat", "GlobalAveragePool"]


class _Batches:
    """The images from which each activation's range is measured, as the quantiser asks for them."""

    def __init__(self, images: Pixels) -> None:
        starts = range(0, len(images), IMAGES_AT_A_TIME)
        self._batches = ({INPUT: as_planes(images[start : start + IMAGES_AT_A_TIME])} for start in starts)

    def get_next(self) -> dict[str, NDArray[np.uint8]] | None:
        return next(self._batches, None)


def quantised(content: bytes, images: Pixels) -> bytes:
    """Weights get a scale for each channel. The last layer, and all that reads its outputs, stay in float32.

    Weights use only 7 of their bits. An x86 processor without VNNI adds two products in 16 bits, and with full weights
    those sums would be clipped: a file that passed its check on one machine would be far off on another.
    """
    from onnxruntime import quantization  # It takes a second to import.

    with tempfile.TemporaryDirectory(prefix="facetrain-int8-") as folder, _quiet_root_logger():
        simplified, result = Path(folder, "simplified.onnx"), Path(folder, "int8.onnx")
        _simplify(content, simplified)
        nodes = onnx.load(simplified).graph.node
        layers = [position for position, node in enumerate(nodes) if node.op_type in LAYERS]
        is_transformer = any(node.op_type == "LayerNormalization" for node in nodes)
        left_in_float = [*nodes[: layers[0]], *nodes[layers[-1] :]]
        try:
            quantization.quantize_static(
                simplified,
                result,
                _Batches(images),
                op_types_to_quantize=LAYERS if is_transformer else LAYERS + BETWEEN_LAYERS,
                nodes_to_exclude=[node.name for node in left_in_float],
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"MatMulConstBOnly": True},
            )
        except Exception as error:  # Its errors are of every kind.
            raise FacetrainError(f"ONNX Runtime cannot quantise this model: {one_line(error)}") from None
        return result.read_bytes()


def _simplify(content: bytes, path: Path) -> None:
    """Fold the constants, so that an activation function can become part of its layer."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    options.log_severity_level = 3
    onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


@contextmanager
def _quiet_root_logger() -> Iterator[None]:
    """The quantiser logs to the root logger, which would give that a handler for good if it had none."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
