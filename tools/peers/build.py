"""Shard builders as usually written: OpenCV in a process a core, feeding ShardWriter or LitData's `optimize`.

    python -m tools.peers.build ssd|yunet|none|litdata SOURCE OUT

They do the default build's work on each image: decode, detect, pad to a square, cap at 256 px, encode, hash.
With no detector, an image that is already a small square is checked by decoding it, and stored as it is.
"""

import hashlib
import multiprocessing
import os
import sys
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

MARGIN = 0.25
MAX_SIZE = 256
QUALITY = 90
THRESHOLD = 0.5
SHARD_SIZE = 8192


@cache
def network(kind: str) -> cv2.dnn.Net | cv2.FaceDetectorYN:
    """Load the detector `yunet` or `ssd`, once in each process."""
    weights = os.environ["FACETRAIN_WEIGHTS"]
    if kind == "yunet":
        return cv2.FaceDetectorYN.create(f"{weights}/face_detection_yunet_2026may.onnx", "", (320, 320), THRESHOLD)
    stem = f"{weights}/opencv_face_detector"
    return cv2.dnn.readNetFromTensorflow(f"{stem}_uint8.pb", f"{stem}.pbtxt")


def detect(kind: str, image: np.ndarray) -> np.ndarray | None:
    """Return the x, y, width and height of the surest face, or None if there is none."""
    net = network(kind)
    height, width = image.shape[:2]
    if kind == "yunet":
        net.setInputSize((width, height))
        _, faces = net.detect(image)
        return None if faces is None else faces[faces[:, -1].argmax(), :4]
    net.setInput(cv2.dnn.blobFromImage(image, 1.0, (300, 300), (104, 177, 123)))
    detections = net.forward()[0, 0]
    score, left, top, right, bottom = detections[detections[:, 2].argmax(), 2:]
    if score < THRESHOLD:
        return None
    return np.array([left, top, right - left, bottom - top]) * [width, height, width, height]


def crop_to_jpeg(image: np.ndarray, box: list[int], margin: float) -> bytes | None:
    """Encode the square around `box`, padded with black and capped in size. Return None if it misses the image."""
    x, y, w, h = box
    side = round(max(w, h) * (1 + 2 * margin))
    left = x + (w - side) // 2
    top = y + (h - side) // 2
    inside = image[max(top, 0) : top + side, max(left, 0) : left + side]
    if not inside.size:
        return None
    pad_top = max(-top, 0)
    pad_left = max(-left, 0)
    pad_bottom = side - pad_top - inside.shape[0]
    pad_right = side - pad_left - inside.shape[1]
    crop = cv2.copyMakeBorder(inside, pad_top, pad_bottom, pad_left, pad_right, cv2.BORDER_CONSTANT)
    if side > MAX_SIZE:
        crop = cv2.resize(crop, (MAX_SIZE, MAX_SIZE), interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", crop, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])
    return jpeg.tobytes()


def make_sample(kind: str, path: Path) -> dict[str, object] | None:
    """Return the WebDataset sample for one photo, or None if it has no face."""
    cv2.setNumThreads(1)
    data = path.read_bytes()
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    height, width = image.shape[:2]
    if kind == "none":
        box = [0, 0, width, height]
        is_small_square = width == height and width <= MAX_SIZE
        jpeg = data if is_small_square else crop_to_jpeg(image, box, margin=0)
    else:
        face = detect(kind, image)
        if face is None:
            return None
        box = [round(value) for value in face]
        jpeg = crop_to_jpeg(image, box, MARGIN)
    if jpeg is None:
        return None
    metadata = {"source": path.name, "box": box, "sha256": hashlib.sha256(data).hexdigest()}
    return {"jpg": jpeg, "cls": int(path.parent.name), "json": metadata}


def build_litdata(paths: list[Path], out: str, workers: int) -> None:
    import litdata

    litdata.optimize(
        partial(make_sample, "none"), paths, out, chunk_bytes="64MB", num_workers=workers, start_method="fork"
    )


def build_webdataset(kind: str, paths: list[Path], out: str, workers: int) -> None:
    import webdataset

    os.mkdir(out)
    chunk_size = max(1, min(32, len(paths) // 64))
    with (
        multiprocessing.Pool(workers) as pool,
        webdataset.ShardWriter(f"{out}/%05d.tar", SHARD_SIZE, verbose=0) as writer,
    ):
        for number, sample in enumerate(pool.imap(partial(make_sample, kind), paths, chunk_size)):
            if sample:
                writer.write({"__key__": f"{number:08}", **sample})
        print(f"{writer.total} faces")


def main(kind: str, source: str, out: str) -> None:
    paths = sorted(Path(source).glob("*/*.jpg"))
    workers = len(os.sched_getaffinity(0))
    if kind == "litdata":
        build_litdata(paths, out, workers)
    else:
        build_webdataset(kind, paths, out, workers)


if __name__ == "__main__":
    main(*sys.argv[1:])
