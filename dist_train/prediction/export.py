"""A model as one ONNX file, which is kept only if it agrees with PyTorch."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import torch
from torch import nn

from dist_train.models.metadata import INTENDED_USE, ModelMetadata
from dist_train.models.store import StoredModel
from dist_train.tasks.task import Task, target_of
from shards.common import owned
from shards.errors import FacetrainError
from shards.synthetic import draw_face

TOLERANCE = 1e-4


class _Probabilities(nn.Module):
    """What is exported: from uint8 images to probabilities."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.task.probabilities(images.float())


def export_onnx(stored: StoredModel, out: Path) -> float:
    """Write the file, and return the largest difference between the two runtimes' probabilities."""
    model = _Probabilities(Task(stored.classifier(), target_of(stored.metadata))).eval()
    images = _drawn_faces(5, stored.metadata.preprocessing.image_size)
    content = _serialised(model, images[:2], stored.metadata)
    out.parent.mkdir(parents=True, exist_ok=True)
    with owned.writing(out) as temporary:
        temporary.write_bytes(content)
        difference = _largest_difference(temporary, model, images)
        if not difference <= TOLERANCE:  # NaN fails too.
            raise FacetrainError(
                f"ONNX Runtime's probabilities are {difference:.1g} from PyTorch's, so nothing was written."
            )
    return difference


def _drawn_faces(count: int, size: int) -> torch.Tensor:
    random = np.random.default_rng(0)
    bgr = [cv2.resize(draw_face(person, "glasses", random)[0], (size, size)) for person in range(count)]
    return torch.from_numpy(np.stack(bgr)).permute(0, 3, 1, 2).flip(1).contiguous()


def _serialised(model: nn.Module, example: torch.Tensor, metadata: ModelMetadata) -> bytes:
    try:
        with _quiet_exporter():
            program = torch.onnx.export(
                model,
                (example,),
                input_names=["images"],
                output_names=["probabilities"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error)[:300]
        raise FacetrainError(f"PyTorch cannot export {metadata.backbone}: {cause}") from None
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    program.model.metadata_props.update(
        label=metadata.label,
        classes=json.dumps(metadata.classes, ensure_ascii=False),
        preprocessing=metadata.preprocessing.model_dump_json(exclude={"mean", "std"}),
        origin=metadata.origin,
        intended_use=INTENDED_USE,
    )
    content: bytes = program.model_proto.SerializeToString()
    return content


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


@torch.no_grad()
def _largest_difference(path: Path, model: nn.Module, images: torch.Tensor) -> float:
    """On batches of other sizes than the exported example's, so that a fixed size would show."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    gaps = [session.run(None, {"images": batch.numpy()})[0] - model(batch).numpy() for batch in images.split(4)]
    return float(np.abs(np.concatenate(gaps)).max())
