"""Framing the face in a photo as the faces of a model's training data were framed."""

from collections.abc import Callable

from dist_train.data.framing import zoom
from shards.common.downloads import NotFetched
from shards.common.progress import log
from shards.errors import InputError, unknown_name
from shards.faces import crop, face, framing
from shards.faces.crop import Box
from shards.faces.detectors import Face, choose, load_detector
from shards.faces.face import FaceCrop
from shards.faces.photo import Photo, Pixels, Rejected
from shards.format import Framing, Measurement
from shards.settings import BuildSettings

DETECTORS = ("yunet", "res10")
FAINT = 0.1  # A score that will do for a face that lies just where the training crops have theirs.
# For a ratio that was stated rather than measured.
ASSUMED = Measurement(faces=1, face_ratio=1, size_spread=0.07, centre=[0.5, 0.5], place_spread=0.04, visible=[1, 1])
LEAST_IN_A_CROP = 1 / 3  # Of its side, for the face. No dataset's ready crops are looser.
LARGEST_CROP, LONGEST_CROP = 512, 1.5  # pixels, and the ratio of the sides
PADDED_BELOW = 0.95  # of a crop's side


class Cropper:
    """Call it with a photo, and with the face's box if that is given. The model takes the middle `zoom` of the crop."""

    def __init__(self, built: BuildSettings, trained: Framing, detector: str | None) -> None:
        """`detector` is the user's choice, if any."""
        if detector not in (None, *DETECTORS, "boxes", "none"):
            raise unknown_name("detector", str(detector), [*DETECTORS, "none"])
        if not detector and built.detector == "none" and trained.shows_faces is False:
            log.info("No face could be found in the model's training images, so these are taken whole, as those were.")
            detector = "none"
        used = detector or (built.detector if built.detector in DETECTORS else "yunet")
        if built.align and used not in ("yunet", "none"):
            raise InputError("The model's faces were aligned, which needs the landmarks of --detector yunet.")
        self._settings, self._trained, self.zoom = built.model_copy(update={"detector": used}), trained, 1.0
        self._crop: Callable[[Photo, Box | None], FaceCrop] = self._as_built
        if used != "none":
            self._choose_method(built, is_automatic=not detector)
        if used in DETECTORS:
            try:
                load_detector(used, built.threshold)  # Fail, or download, before any work.
            except NotFetched as reason:
                raise NotFetched(
                    f"{reason} For crops that are framed as in training, --detector none will do."
                ) from None

    def __call__(self, photo: Photo, box: Box | None) -> FaceCrop:
        return self._crop(photo, box)

    def _choose_method(self, built: BuildSettings, *, is_automatic: bool) -> None:
        ratio, used = self._trained.face_ratio, self._settings.detector
        if not ratio:
            advice = "State how much of them the face spans with --face-ratio."
            if not is_automatic:
                raise InputError(f"The framing of the model's training crops is unknown. {advice}")
            log.warning(
                f"The framing of the model's training crops is unknown, so only crops are taken, whole. {advice}"
            )
            self._crop = self._whole_if_any_crop
        elif built.detector == "none" and is_automatic:
            self._crop = self._whole_if_alike
        elif used == "yunet" and self._trained.measured:
            self._crop = self._reframed
        else:
            if built.detector == "boxes" and is_automatic:
                log.warning("The model's faces came with boxes, so YuNet stands in for whoever drew them. See --boxes.")
            margin = crop.margin_for(ratio) if built.detector == "none" else built.margin
            self._settings = self._settings.model_copy(update={"margin": margin})
            self.zoom = zoom(ratio, crop.face_ratio(margin))

    @property
    def _usual(self) -> Measurement:
        return self._trained.measured or ASSUMED.model_copy(update={"face_ratio": self._trained.face_ratio})

    def _as_built(self, photo: Photo, box: Box | None) -> FaceCrop:
        return face.face_of(photo, self._settings, box)

    def _find(self, photo: Photo) -> Box | None:
        faces = face.faces_in(photo, self._settings)
        return choose(faces, self._settings.face, photo).box if faces else None

    def _whole_if_alike(self, photo: Photo, _: Box | None) -> FaceCrop:
        """An image that is framed as the training crops were is taken as it is, and any other is reframed."""
        faces = face.faces_in(photo, self._settings)
        if faces and not self._has_usual(faces, photo):
            return self._around(photo, choose(faces, self._settings.face, photo).box)
        if not faces and not self._is_crop_of_hard_face(photo):
            raise Rejected("no face")
        return self._whole(photo)

    def _has_usual(self, faces: list[Face], photo: Photo) -> bool:
        return any(framing.is_usual(framing.placement(each.box, photo), self._usual) for each in faces)

    def _is_crop_of_hard_face(self, photo: Photo) -> bool:
        if not _has_shape_of_crop(photo):
            return False
        if not self._trained.shows_faces:  # YuNet might have found none in the training crops either.
            return True
        faint = face.faces_in(photo, self._settings.model_copy(update={"threshold": FAINT}))
        return self._has_usual(faint, photo)

    def _whole_if_any_crop(self, photo: Photo, _: Box | None) -> FaceCrop:
        found = self._find(photo)
        if found and framing.placement(found, photo).face_ratio < LEAST_IN_A_CROP:
            raise Rejected("not a crop: the model's framing is unknown; see --face-ratio")
        if not found and not _has_shape_of_crop(photo):
            raise Rejected("no face")
        return self._whole(photo)

    def _whole(self, photo: Photo) -> FaceCrop:
        return face.whole(photo, self._settings)

    def _reframed(self, photo: Photo, _: Box | None) -> FaceCrop:
        if not (found := self._find(photo)):
            raise Rejected("no face")
        return self._around(photo, found)

    def _around(self, photo: Photo, box: Box) -> FaceCrop:
        """With the face as large as in the training crops, in the same place, and inside the same black bars."""
        crop.check_box(box, photo)
        usual = self._usual
        side = max(1, round(max(box.w, box.h) / usual.face_ratio))
        left, top = box.x + box.w / 2 - usual.centre[0] * side, box.y + box.h / 2 - usual.centre[1] * side
        pixels = crop.cut(photo, Box(round(left), round(top), side, side), self._settings.max_size)
        _add_bars(pixels, *usual.visible)
        return face.encoded(box, pixels, self._settings)


def _has_shape_of_crop(photo: Photo) -> bool:
    shorter, longer = sorted((photo.width, photo.height))
    return longer <= min(LARGEST_CROP, LONGEST_CROP * shorter)


def _add_bars(pixels: Pixels, width: float, height: float) -> None:
    for lines, share in ((pixels, height), (pixels.swapaxes(0, 1), width)):
        if share < PADDED_BELOW and (bar := round(len(lines) * (1 - share) / 2)):
            lines[:bar] = lines[-bar:] = 0
