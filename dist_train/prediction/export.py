"""`facetrain export`: a model as one ONNX file, which is kept only if it agrees with PyTorch."""

import contextlib
import io
import json
import logging
import warnings
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import torch
from torch import nn

from dist_train.models.classifier import Classifier
from dist_train.models.store import INTENDED_USE, StoredModel
from shards.common import owned
from shards.errors import FacetrainError, InputError
from shards.synthetic import draw_face

TOLERANCE = 1e-4


class _Probabilities(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.model.probabilities(images.float())


def export(run: Path, out: Path) -> float:
    """Returns the largest difference between the two runtimes' probabilities."""
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out must name an .onnx file, not {out}.")
    owned.require_free(out)
    stored = StoredModel.open(run)
    about, model = stored.about, _Probabilities(stored.classifier()).eval()
    size, random = about.preprocessing.image_size, np.random.default_rng(0)
    drawn = [cv2.resize(draw_face(person, "glasses", random)[0], (size, size)) for person in range(5)]
    images = torch.from_numpy(np.stack(drawn)).permute(0, 3, 1, 2).flip(1).contiguous()

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        try:
            program = torch.onnx.export(
                model,
                (images[:2],),
                input_names=["images"],
                output_names=["probabilities"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                dynamo=True,
            )
        except torch.onnx.OnnxExporterError as error:
            raise FacetrainError(
                f"PyTorch cannot export {about.backbone}: {str(error.__cause__ or error)[:300]}"
            ) from None
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    program.model.metadata_props.update(
        label=about.label,
        classes=json.dumps(about.classes, ensure_ascii=False),
        preprocessing=about.preprocessing.model_dump_json(exclude={"mean", "std"}),
        origin=about.origin,
        intended_use=INTENDED_USE,
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with owned.writing(out) as temporary, torch.no_grad():
        temporary.write_bytes(program.model_proto.SerializeToString())
        session = onnxruntime.InferenceSession(temporary, providers=["CPUExecutionProvider"])
        gaps = [session.run(None, {"images": some.numpy()})[0] - model(some).numpy() for some in images.split(4)]
        if not (gap := float(np.abs(np.concatenate(gaps)).max())) <= TOLERANCE:
            raise FacetrainError(f"ONNX Runtime's probabilities are {gap:.1g} from PyTorch's, so nothing was written.")
    return gap
