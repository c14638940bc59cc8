"""YuNet (Wu, Peng and Yu, 2023) on ONNX Runtime, which runs it over twice as fast as OpenCV does."""

import math
from collections.abc import Sequence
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
SIZES = (128, 384, 1152, 3456)  # The photo's longer side in each pass; most photos need only the first.
MAX_ENLARGED_SIZE = 384  # A smaller photo is enlarged for the passes up to this size, but not for later ones.
# A face this sure, and this large in the pixels of a pass, ends the search.
CLEAR_SCORE = 0.75
CLEAR_PIXELS = 24
CLOSE_UP_SIZE = 384
CLOSE_UP_MARGIN = 0.25
STRIDES = (8, 16, 32)  # The network has an output of each kind for each of these.
OUTPUT_KINDS = ("cls", "obj", "bbox", "kps")
MAX_OVERLAP = 0.3  # Of two boxes with a higher intersection over union, only the surer is kept.
# A taller image goes through the network in bands, since the memory of a pass grows with its pixels.
MAX_WHOLE_HEIGHT = 1152
BAND_HEIGHT = 640
BAND_CONTEXT = 128  # The rows that the network also sees above and below a band. Both are multiples of every stride.


class YuNet:
    """Call it with a photo to get the faces whose confidence reaches `threshold`."""

    def __init__(self, threshold: float) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(WEIGHTS.path(), options, providers=["CPUExecutionProvider"])
        self._output_names = [f"{kind}_{stride}" for kind in OUTPUT_KINDS for stride in STRIDES]
        self._threshold = threshold

    def __call__(self, photo: Photo, sizes: Sequence[int] = SIZES) -> list[Face]:
        """Look at a small copy first, and at the larger of `sizes` only while no face is clear."""
        longer_side = max(photo.width, photo.height)
        best: list[Face] = []
        for size in sizes:
            scale = size / longer_side
            if size > MAX_ENLARGED_SIZE:
                scale = min(scale, 1.0)
            faces = self.detect(_resized(photo, scale), scale)
            if any(_is_clear(face, scale) for face in faces):
                return faces
            if faces and (not best or faces[0].score >= min(best[0].score, CLEAR_SCORE)):
                best = faces
            if size >= max(longer_side, MAX_ENLARGED_SIZE):
                break
        return best

    def at_size(self, photo: Photo, size: int) -> list[Face]:
        """Return the faces of one pass, in which the photo's longer side has `size` pixels."""
        scale = size / max(photo.width, photo.height)
        return self.detect(_resized(photo, scale), scale)

    def tilt(self, photo: Photo, box: Box) -> float:
        """Return the tilt of the face in `box`, from a close-up of it.

        On a small copy of the photo, YuNet's landmarks show only a sixth of the true tilt.
        """
        close_up = cut(photo, square(box, CLOSE_UP_MARGIN), CLOSE_UP_SIZE)
        close_up = shrink(close_up, CLOSE_UP_SIZE, CLOSE_UP_SIZE)  # This also enlarges a small face.
        large_faces = [face for face in self.detect(close_up, 1.0) if face.box.h > CLOSE_UP_SIZE / 3]
        if not large_faces:
            return 0.0
        return max(large_faces, key=lambda face: prominence(face, CLOSE_UP_SIZE, CLOSE_UP_SIZE)).tilt

    def detect(self, pixels: Pixels, scale: float, threshold: float | None = None) -> list[Face]:
        """Run the network once on `pixels`, which show the photo at `scale`, and return the faces, surest first."""
        outputs = self._run(pixels) if len(pixels) <= MAX_WHOLE_HEIGHT else self._run_in_bands(pixels)

        def output(kind: str) -> NDArray[np.float32]:
            """Join one kind of output over all strides, into a row for each anchor."""
            start = OUTPUT_KINDS.index(kind) * len(STRIDES)
            return np.concatenate(outputs[start : start + len(STRIDES)], axis=1)[0]

        all_scores = np.sqrt(output("cls") * output("obj"))[:, 0]
        hits = np.flatnonzero(all_scores >= (threshold or self._threshold))
        if not len(hits):
            return []
        scores = all_scores[hits]
        raw_boxes = output("bbox")[hits]
        boxes = _decode_boxes(raw_boxes, _anchors(*map(_padded, pixels.shape[:2]))[hits], scale)
        landmarks = output("kps")[hits]
        faces = []
        for index in cv2.dnn.NMSBoxes(boxes.tolist(), scores.tolist(), 0.0, MAX_OVERLAP):
            box = Box(*map(round, boxes[index].tolist()))
            x0, y0, x1, y1, nose_x, nose_y = landmarks[index, :6].tolist()  # The two eyes, and the nose.
            tilt = math.degrees(math.atan2(y1 - y0, x1 - x0))
            _, centre_y, *log_sides = raw_boxes[index].tolist()
            eye_height = (centre_y - (y0 + y1) / 2) / math.exp(max(log_sides))
            along_eyes = (nose_x - (x0 + x1) / 2) * (x1 - x0) + (nose_y - (y0 + y1) / 2) * (y1 - y0)
            turn = along_eyes / ((x1 - x0) ** 2 + (y1 - y0) ** 2 or 1)
            faces.append(Face(box, float(scores[index]), tilt, eye_height, turn))
        return faces

    def _run(self, pixels: Pixels) -> list[NDArray[np.float32]]:
        outputs: list[NDArray[np.float32]] = self._session.run(self._output_names, {"input": _input_blob(pixels)})
        return outputs

    def _run_in_bands(self, pixels: Pixels) -> list[NDArray[np.float32]]:
        """Return outputs laid out as those of one pass. Each has its anchors row by row."""
        width = _padded(pixels.shape[1])
        strides = STRIDES * len(OUTPUT_KINDS)
        pieces: list[list[NDArray[np.float32]]] = [[] for _ in strides]
        for top in range(0, len(pixels), BAND_HEIGHT):
            rows_above = min(top, BAND_CONTEXT)
            outputs = self._run(pixels[top - rows_above : top + BAND_HEIGHT + BAND_CONTEXT])
            for kept, output, stride in zip(pieces, outputs, strides, strict=True):
                first = rows_above * width // stride**2
                count = BAND_HEIGHT * width // stride**2
                kept.append(output[:, first : first + count].copy())
        return [np.concatenate(kept, axis=1) for kept in pieces]


def _resized(photo: Photo, scale: float) -> Pixels:
    pixels, _ = photo.pixels(scale)
    return shrink(pixels, max(1, round(photo.width * scale)), max(1, round(photo.height * scale)))


def _is_clear(face: Face, scale: float) -> bool:
    return face.score >= CLEAR_SCORE and max(face.box.w, face.box.h) * scale >= CLEAR_PIXELS


def _padded(side: int) -> int:
    return math.ceil(side / STRIDES[-1]) * STRIDES[-1]


def _input_blob(pixels: Pixels) -> NDArray[np.float32]:
    """Return the image as planes of blue, green and red, padded to a multiple of the largest stride."""
    height, width = pixels.shape[:2]
    blob = np.zeros((1, 3, _padded(height), _padded(width)), np.float32)
    red, green, blue = cv2.split(pixels)
    blob[0, :, :height, :width] = blue, green, red
    return blob


def _decode_boxes(raw: NDArray[np.float32], anchors: NDArray[np.float32], scale: float) -> NDArray[np.float32]:
    """Return x, y, width and height in the photo's pixels, from offsets and logarithms of sizes in strides."""
    strides = anchors[:, 2:] / scale
    centres = (anchors[:, :2] + raw[:, :2]) * strides
    sizes = np.exp(raw[:, 2:]) * strides
    return np.concatenate([centres - sizes / 2, sizes], axis=1)


@lru_cache(32)
def _anchors(height: int, width: int) -> NDArray[np.float32]:
    """Return the column, row and stride of each of the network's outputs."""
    grids = []
    for stride in STRIDES:
        rows, columns = np.divmod(np.arange((height // stride) * (width // stride)), width // stride)
        grids.append(np.stack([columns, rows, np.full_like(rows, stride)], axis=1))
    return np.concatenate(grids).astype(np.float32)
