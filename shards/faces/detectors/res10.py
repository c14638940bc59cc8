"""OpenCV's ResNet-10 SSD, the detector of the VMER paper."""

import threading

import cv2

from shards.common.downloads import Download
from shards.errors import InputError
from shards.faces.crop import Box
from shards.faces.detectors import Face, yunet
from shards.faces.photo import Photo

WEIGHTS = Download(
    "res10",
    "https://raw.githubusercontent.com/opencv/opencv_3rdparty/8033c2bc31b3256f0d461c919ecc01c2428ca03b/"
    "opencv_face_detector_uint8.pb",
    "5c71d752ef2cbf2f457ac82fdd580fcb2522fd04c5efdaed18eb6d9e2843fbed",
)
GRAPH = Download(
    "res10",
    "https://raw.githubusercontent.com/opencv/opencv/4.13.0/samples/dnn/face_detector/opencv_face_detector.pbtxt",
    "ca0eb6b3a0e0b124282d093a3d8a9d453967f37af3c1a933978ac55605a8f2cb",
    earlier_editions=("2e2c720657684a43c7c99f321cd872138aa3e68cb036f6103c1d8a4f732608e0",),
)
SIZE = 300  # The side of the network's input.
MEAN_BGR = (104, 177, 123)


class Res10:
    """Call it with a photo to get the faces whose confidence reaches `threshold`."""

    def __init__(self, threshold: float) -> None:
        if not cv2.__version__.startswith("4."):
            raise InputError(
                f"--detector res10 needs OpenCV 4, and this is OpenCV {cv2.__version__}, which cannot load it. "
                "Install facetrain's `res10` extra (or 'opencv-python-headless<5'), or use --detector yunet."
            )
        self._net = cv2.dnn.readNetFromTensorflow(str(WEIGHTS.path()), str(GRAPH.path()))
        yunet.WEIGHTS.path()  # YuNet tells which way up faces lie, so fail or download now rather than at a photo.
        self._threshold = threshold
        self._net_lock = threading.Lock()

    def __call__(self, photo: Photo) -> list[Face]:
        rgb, _ = photo.pixels(SIZE / min(photo.width, photo.height))
        bgr = cv2.cvtColor(cv2.resize(rgb, (SIZE, SIZE)), cv2.COLOR_RGB2BGR)
        with self._net_lock:  # The network holds its input and output, so threads must take turns.
            self._net.setInput(cv2.dnn.blobFromImage(bgr, 1.0, (SIZE, SIZE), MEAN_BGR))
            detections = self._net.forward()[0, 0, :, 2:].copy()
        confident = detections[detections[:, 0] >= self._threshold]
        faces = []
        for score, left, top, right, bottom in confident.tolist():  # The edges are shares of the photo's sides.
            centre_x = (left + right) / 2
            centre_y = (top + bottom) / 2
            if 0 < centre_x < 1 and 0 < centre_y < 1:  # It also reports boxes that lie off the image.
                x = round(left * photo.width)
                y = round(top * photo.height)
                box = Box(x, y, round(right * photo.width) - x, round(bottom * photo.height) - y)
                faces.append(Face(box, score))
        return faces
