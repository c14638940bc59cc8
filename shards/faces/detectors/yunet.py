"""YuNet (Wu, Peng and Yu, 2023) on ONNX Runtime, which runs it over twice as fast as OpenCV does."""

import math
from functools import lru_cache

import cv2
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from shards.common.downloads import Download
from shards.faces.crop import Box, cut, shrink, square
from shards.faces.detectors import Face, prominence
from shards.faces.photo import Photo, Pixels

WEIGHTS = Download(
    "yunet",
    "https://github.com/opencv/opencv_zoo/raw/26cc381e4d2594bb9f47a26eb8fd96c94a13660d/"
    "models/face_detection_yunet/face_detection_yunet_2026may.onnx",
    "ebafce4e3c118d6554634be5c27ab333b4c047a9a8c3faf1d7cf93101c22f0f0",
)
SIZES = (128, 384, 1152, 3456)  # The photo's longer side at each look; most photos need only the first.
CLEAR_SCORE, CLEAR_PIXELS = 0.75, 24  # A face this sure and this large in a look ends the search.
CLOSE_SIZE = 384
STRIDES = (8, 16, 32)
OVERLAP = 0.3


class YuNet:
    def __init__(self, threshold: float) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(WEIGHTS.path(), options, providers=["CPUExecutionProvider"])
        self._outputs = [f"{kind}_{stride}" for kind in ("cls", "obj", "bbox", "kps") for stride in STRIDES]
        self._threshold = threshold

    def __call__(self, photo: Photo) -> list[Face]:
        """Look at a small copy first, and at larger ones only while no face is clear."""
        longer = max(photo.width, photo.height)
        best: list[Face] = []
        for size in SIZES:
            scale = size / longer if size in SIZES[:2] else min(size / longer, 1.0)
            width, height = max(1, round(photo.width * scale)), max(1, round(photo.height * scale))
            faces = self.look(shrink(photo.pixels(scale)[0], width, height), scale)
            if any(face.score >= CLEAR_SCORE and max(face.box[2:]) * scale >= CLEAR_PIXELS for face in faces):
                return faces
            if faces and (not best or faces[0].score >= min(best[0].score, CLEAR_SCORE)):
                best = faces
            if size >= max(longer, SIZES[1]):
                break
        return best

    def tilt(self, photo: Photo, box: Box) -> float:
        """From a close look at one face. On a small copy, YuNet's landmarks show only a sixth of the true tilt."""
        close = shrink(cut(photo, square(box, 0.25), CLOSE_SIZE), CLOSE_SIZE, CLOSE_SIZE)
        faces = [face for face in self.look(close, 1.0) if face.box.h > CLOSE_SIZE / 3]
        return max(faces, key=lambda face: prominence(face, CLOSE_SIZE, CLOSE_SIZE)).tilt if faces else 0.0

    def look(self, pixels: Pixels, scale: float) -> list[Face]:
        """The faces in `pixels`, which show the photo at `scale`, surest first."""
        height, width = pixels.shape[:2]
        blob = np.zeros((1, 3, height + -height % 32, width + -width % 32), np.float32)
        blob[0, :, :height, :width] = cv2.split(pixels)[::-1]
        outputs = self._session.run(self._outputs, {"input": blob})

        def joined(kind: int) -> NDArray[np.float32]:
            return np.concatenate(outputs[3 * kind : 3 * kind + 3], axis=1)[0]

        scores = np.sqrt(joined(0) * joined(1))[:, 0]
        hits = np.flatnonzero(scores >= self._threshold)
        if not len(hits):
            return []
        scores, boxes, anchors = scores[hits], joined(2)[hits], _anchors(*blob.shape[2:])[hits]
        strides = anchors[:, 2:] / scale
        sides = np.exp(boxes[:, 2:]) * strides
        boxes = np.concatenate([(anchors[:, :2] + boxes[:, :2]) * strides - sides / 2, sides], axis=1)
        points = joined(3)
        faces = []
        for hit in cv2.dnn.NMSBoxes(boxes.tolist(), scores.tolist(), 0.0, OVERLAP):
            x0, y0, x1, y1 = points[hits[hit], :4].tolist()
            box = Box(*map(round, boxes[hit].tolist()))
            faces.append(Face(box, float(scores[hit]), math.degrees(math.atan2(y1 - y0, x1 - x0))))
        return faces


@lru_cache(32)
def _anchors(height: int, width: int) -> NDArray[np.float32]:
    """Column, row and stride of each of the network's outputs."""
    grids = []
    for stride in STRIDES:
        rows, columns = np.divmod(np.arange((height // stride) * (width // stride)), width // stride)
        grids.append(np.stack([columns, rows, np.full_like(rows, stride)], axis=1))
    return np.concatenate(grids).astype(np.float32)
