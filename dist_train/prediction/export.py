"""A model as one ONNX file, which is kept only if it agrees with PyTorch."""

import io
import json
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import cv2
import numpy as np
import onnx
import torch
from torch import nn

from dist_train.models import backbones
from dist_train.models.metadata import INTENDED_USE, ModelMetadata
from dist_train.models.store import FOR_CPUS, WEIGHTS, StoredModel
from dist_train.prediction.onnx_runner import INPUT, METADATA_KEY, OnnxRunner, as_planes
from dist_train.runtime.hardware import usual_torch_modes
from dist_train.tasks.target import SUMMARIES, Number, split_outputs
from dist_train.tasks.task import Task
from shards.common import owned
from shards.common.owned import OnConflict
from shards.errors import FacetrainError, one_line
from shards.faces.photo import Pixels
from shards.synthetic import draw_face

TOLERANCE = 1e-4
OPSET = 18
LARGEST_PREPARED = 200 << 20  # bytes of weights; a larger model is converted only once it is used on a CPU
_ONE_EXPORT_AT_A_TIME = threading.Lock()  # PyTorch's exporters keep their state in globals.


class _Exported(nn.Module):
    """What is exported: from uint8 images to each label's probabilities, and a number's median and range."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.output_names = []
        for head in task.heads:
            is_alone = len(task.heads) == 1
            self.output_names.append("probabilities" if is_alone else f"p_{head.name}")
            if head.scale:
                self.output_names += [name if is_alone else f"{name}_{head.name}" for name in SUMMARIES]

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The crops go through the network as one batch, so that the file holds it only once."""
        views = self.task.model.views(images.float())
        logits = self.task.logits(torch.stack(views, dim=1).flatten(0, 1))
        width = sum(head.width for head in self.task.heads)
        parts = iter(self.task.read(logits.reshape(-1, len(views), width)))
        outputs = []
        for head in self.task.heads:
            outputs.append(next(parts))
            if head.scale:
                outputs += next(parts).unbind(1)
        return tuple(outputs)


class Converted(NamedTuple):
    """A model in ONNX, which has been checked."""

    content: bytes
    runner: OnnxRunner
    difference: float  # The largest between its probabilities and PyTorch's.


def converted(stored: StoredModel) -> Converted:
    """Tracing takes a tenth of the time of `torch.export`, which is left for the networks that cannot be traced."""
    with _ONE_EXPORT_AT_A_TIME, usual_torch_modes(), torch.random.fork_rng(devices=[]), _quiet_exporter():
        model = _Exported(Task(backbones.restore(stored), stored.metadata.labels)).eval()
        with suppress(FacetrainError):
            return _converted(model, stored.metadata, traced=True)
        return _converted(model, stored.metadata, traced=False)


def prepare_for_cpus(stored: StoredModel) -> None:
    """Put the file beside a run's model with which `predict` starts at once. Without it, `predict` makes its own."""
    path = stored.folder.parent / FOR_CPUS
    owned.remove(path)
    if (stored.folder / WEIGHTS).stat().st_size > LARGEST_PREPARED:
        return
    with suppress(FacetrainError):
        content = converted(stored).content
        with owned.writing(path, OnConflict.SET_ASIDE) as temporary:
            temporary.write_bytes(content)


def _converted(model: _Exported, metadata: ModelMetadata, *, traced: bool) -> Converted:
    images = _drawn_faces(3, metadata.preprocessing.image_size)
    try:
        graph = (_traced if traced else _captured)(model, torch.from_numpy(as_planes(images[:2])))
        onnx.helper.set_model_props(graph, _properties(metadata))
        content = graph.SerializeToString()
        runner = OnnxRunner(content)
        difference = _largest_difference(runner, model.task, images)
    except Exception as error:  # The exporters and ONNX Runtime have errors of every kind.
        cause = one_line(error.__cause__ if isinstance(error.__cause__, Exception) else error)
        raise FacetrainError(f"PyTorch cannot export {metadata.backbone}: {cause}") from None
    if not difference <= TOLERANCE:  # NaN fails too.
        raise FacetrainError(
            f"ONNX Runtime's probabilities are {difference:.1g} from PyTorch's, so nothing was written."
        )
    return Converted(content, runner, difference)


def _drawn_faces(count: int, size: int) -> Pixels:
    random = np.random.default_rng(0)
    bgr = [cv2.resize(draw_face(person, "glasses", random)[0], (size, size)) for person in range(count)]
    return np.ascontiguousarray(np.stack(bgr)[..., ::-1])


def _traced(model: _Exported, example: torch.Tensor) -> onnx.ModelProto:
    file = io.BytesIO()
    torch.onnx.export(
        model,
        (example,),
        file,  # type: ignore[arg-type]
        input_names=[INPUT],
        output_names=model.output_names,
        dynamic_axes={name: {0: "batch"} for name in (INPUT, *model.output_names)},
        opset_version=OPSET,
        dynamo=False,
    )
    return onnx.load_from_string(file.getvalue())


def _captured(model: _Exported, example: torch.Tensor) -> onnx.ModelProto:
    program = torch.onnx.export(
        model,
        (example,),
        input_names=[INPUT],
        output_names=model.output_names,
        dynamic_shapes=({0: torch.export.Dim("batch")},),
        dynamo=True,
        verbose=False,
    )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    graph: onnx.ModelProto = program.model_proto
    return graph


def _properties(metadata: ModelMetadata) -> dict[str, str]:
    labels = [head.model_dump(include={"name", "classes", "scale"}) for head in metadata.labels]
    return {
        "label": metadata.label,
        "classes": json.dumps(metadata.classes, ensure_ascii=False),
        "labels": json.dumps(labels, ensure_ascii=False),
        "preprocessing": metadata.preprocessing.model_dump_json(exclude={"mean", "std"}),
        "origin": metadata.origin,
        "intended_use": INTENDED_USE,
        METADATA_KEY: metadata.model_dump_json(),
    }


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
def _largest_difference(runner: OnnxRunner, task: Task, images: Pixels) -> float:
    """On a batch of another size than the exported example's, so that a fixed size would show.

    A number's median and range count only by how far they are more than a step off, since they are rounded.
    """
    planes = as_planes(images)
    found = np.column_stack(runner.session.run(None, {INPUT: planes}))
    gaps = np.abs(found - task.outputs(torch.from_numpy(planes)).numpy())
    for target, own_gaps in zip(task.targets, split_outputs(task.targets, gaps), strict=True):
        if isinstance(target, Number):
            own_gaps[:, -len(SUMMARIES) :] -= target.scale.step
    return float(gaps.max())
