"""Small pictures of single faces, for a page that says that it shows them."""

import base64

import cv2
import numpy as np
import simplejpeg

from dist_train.data.faces import FaceSet
from dist_train.data.storage.reader import SampleReader
from shards.faces.photo import decode_reduced

SIDE = 128  # pixels


class Thumbnails:
    """Call it with a row of the shard set, to get the data URL of its crop."""

    def __init__(self, faces: FaceSet) -> None:
        self._reader = SampleReader(faces.index, faces.store)

    def __call__(self, row: int) -> str:
        (jpeg,), (side,) = self._reader.read(np.array([row]))
        pixels = cv2.resize(decode_reduced(jpeg, (side, side), 1), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        return f"data:image/jpeg;base64,{base64.b64encode(simplejpeg.encode_jpeg(pixels, 80)).decode()}"
