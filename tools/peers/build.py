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

MARGIN, MAX_SIZE, QUALITY, THRESHOLD = 0.25, 256, 90, 0.5


@cache
def network(kind: str) -> cv2.dnn.Net | cv2.FaceDetectorYN:
    weights = os.environ["FACETRAIN_WEIGHTS"]
    if kind == "yunet":
        return cv2.FaceDetectorYN.create(f"{weights}/face_detection_yunet_2026may.onnx", "", (320, 320), THRESHOLD)
    stem = f"{weights}/opencv_face_detector"
    return cv2.dnn.readNetFromTensorflow(f"{stem}_uint8.pb", f"{stem}.pbtxt")


def detect(kind: str, image: np.ndarray) -> np.ndarray | None:
    net, (height, width) = network(kind), image.shape[:2]
    if kind == "yunet":
        net.setInputSize((width, height))
        faces = net.detect(image)[1]
        return None if faces is None else faces[faces[:, -1].argmax(), :4]
    net.setInput(cv2.dnn.blobFromImage(image, 1.0, (300, 300), (104, 177, 123)))
    found = net.forward()[0, 0]
    score, left, top, right, bottom = found[found[:, 2].argmax(), 2:]
    return (
        np.array([left, top, right - left, bottom - top]) * [width, height, width, height]
        if score >= THRESHOLD
        else None
    )


def sample(kind: str, path: Path) -> dict[str, object] | None:
    cv2.setNumThreads(1)
    data = path.read_bytes()
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    height, width = image.shape[:2]
    box = (0, 0, width, height) if kind == "none" else detect(kind, image)
    if box is None:
        return None
    x, y, w, h = map(round, box)
    jpeg = data
    if kind != "none" or not width == height <= MAX_SIZE:
        side = round(max(w, h) * (1 if kind == "none" else 1 + 2 * MARGIN))
        left, top = x + (w - side) // 2, y + (h - side) // 2
        inside = image[max(top, 0) : top + side, max(left, 0) : left + side]
        if not inside.size:
            return None
        above, before = max(-top, 0), max(-left, 0)
        below, after = side - above - inside.shape[0], side - before - inside.shape[1]
        crop = cv2.copyMakeBorder(inside, above, below, before, after, cv2.BORDER_CONSTANT)
        if side > MAX_SIZE:
            crop = cv2.resize(crop, (MAX_SIZE, MAX_SIZE), interpolation=cv2.INTER_AREA)
        jpeg = cv2.imencode(".jpg", crop, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()
    about = {"source": path.name, "box": [x, y, w, h], "sha256": hashlib.sha256(data).hexdigest()}
    return {"jpg": jpeg, "cls": int(path.parent.name), "json": about}


def main(kind: str, source: str, out: str) -> None:
    paths, workers = sorted(Path(source).glob("*/*.jpg")), len(os.sched_getaffinity(0))
    if kind == "litdata":
        import litdata

        litdata.optimize(
            partial(sample, "none"), paths, out, chunk_bytes="64MB", num_workers=workers, start_method="fork"
        )
        return
    import webdataset

    os.mkdir(out)
    with multiprocessing.Pool(workers) as pool, webdataset.ShardWriter(f"{out}/%05d.tar", 8192, verbose=0) as writer:
        for number, found in enumerate(pool.imap(partial(sample, kind), paths, max(1, min(32, len(paths) // 64)))):
            if found:
                writer.write({"__key__": f"{number:08}", **found})
        print(f"{writer.total} faces")


if __name__ == "__main__":
    main(*sys.argv[1:])
