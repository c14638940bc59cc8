"""The fastest short script around an exported model: ONNX Runtime and OpenCV, in a thread a core.

    python -m tools.peers.predict crops|photos MODEL.onnx SOURCE OUT.csv

`crops` only resizes. `photos` first finds the surest face with YuNet, on a copy as small as facetrain's first, and
looks closer only if there is none. Large JPEGs are decoded at an eighth. Batches of two are fastest.
"""

import csv
import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

BATCH = 2
SIZES = (128, 384)
LARGE_FILE = 1 << 20  # bytes
detectors = threading.local()


def face_in(image: np.ndarray, face_ratio: float) -> np.ndarray | None:
    if not hasattr(detectors, "yunet"):
        weights = f"{os.environ['FACETRAIN_WEIGHTS']}/face_detection_yunet_2026may.onnx"
        detectors.yunet = cv2.FaceDetectorYN.create(weights, "", (128, 128), 0.5)
    for size in SIZES:
        scale = size / max(image.shape)
        small = cv2.resize(image, None, fx=scale, fy=scale)
        detectors.yunet.setInputSize(small.shape[1::-1])
        _, faces = detectors.yunet.detect(small)
        if faces is not None:
            x, y, w, h = (faces[0, :4] / scale).tolist()
            side = round(max(w, h) / face_ratio)
            return cv2.getRectSubPix(image, (side, side), (x + w / 2, y + h / 2))
    return None


def main(kind: str, model: str, source: str, out: str) -> None:
    cv2.setNumThreads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    preprocessing = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    size = preprocessing["image_size"]

    def rows_of(paths: list[Path]) -> list[list[object]]:
        faces = {}
        for path in paths:
            is_large = path.stat().st_size > LARGE_FILE
            image = cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_8 if is_large else cv2.IMREAD_COLOR)
            face = image if kind == "crops" else face_in(image, preprocessing["framing"]["face_ratio"])
            if face is not None:
                faces[path] = cv2.resize(face, (size, size))[..., ::-1].transpose(2, 0, 1)
        if not faces:
            return []
        probabilities = session.run(None, {"images": np.stack(list(faces.values()))})[0]
        return [[path, *row] for path, row in zip(faces, probabilities.tolist(), strict=True)]

    paths = sorted(Path(source).rglob("*.jpg")) or [Path(source)]
    batches = [paths[start : start + BATCH] for start in range(0, len(paths), BATCH)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool, open(out, "w", newline="") as file:
        for rows in pool.map(rows_of, batches):
            csv.writer(file).writerows(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
