"""Framing the face in a photo as the faces of a model's training data were framed."""

import math
from collections.abc import Callable
from typing import NamedTuple

from shards.common.downloads import NotFetched
from shards.common.progress import log
from shards.errors import InputError, unknown_name
from shards.faces import bystanders, crop, face, framing, turning
from shards.faces.crop import Box
from shards.faces.detectors import Face, choose
from shards.faces.face import FaceCrop
from shards.faces.photo import Photo, Pixels, Rejected
from shards.format import Framing, Measurement
from shards.reframing import zoom
from shards.settings import BuildSettings

DETECTORS = ("yunet", "res10")
FAINT_THRESHOLD = 0.1  # A detection score that will do for a face that lies just where the training crops have theirs.
# Where faces are taken to lie in crops whose face ratio was stated rather than measured.
ASSUMED_PLACEMENT = Measurement(
    faces=1, face_ratio=1, size_spread=0.07, centre=[0.5, 0.5], place_spread=0.04, visible=[1, 1]
)
# An image passes for a ready-made crop only within these limits.
MIN_CROP_FACE_RATIO = 1 / 3  # No dataset's crops are looser.
MAX_CROP_SIDE = 512  # pixels
MAX_CROP_ASPECT_RATIO = 1.5
PADDED_BELOW = 0.95  # Training crops whose picture spans less of their side than this had black bars.

GLANCE_SIZE = 64  # pixels
SAME_SHAPE = 0.03  # The most by which the ratios of width to height of one shape differ.

Framer = Callable[[Photo, Box], FaceCrop]


class Crops(NamedTuple):
    """The faces that are taken from one photo."""

    faces: list[FaceCrop | Rejected]  # The subject's comes first.
    total: int | None  # How many the photo shows; None if no detector has looked.


class Cropper:
    """Crops photos for a model, by a method that it chooses once from how the model's training crops were made.

    Call it with a photo, and with the face's box if that is given. The model takes the middle `zoom` of the crop.
    """

    def __init__(self, built: BuildSettings, trained: Framing, detector: str | None) -> None:
        """`built` and `trained` describe the model's training data. `detector` is the user's choice, if any."""
        self.zoom = 1.0
        self._trained = trained
        self.detector = _choose_detector(built, trained, detector)
        self._settings = built.model_copy(update={"detector": self.detector})
        self._frame: Framer = self._frame_as_built
        self._is_ready_crop: Callable[[Photo, list[Face]], bool] | None = None  # Such an image is taken whole.
        if self.detector != "none":
            self._choose_method(built, is_automatic=not detector)
        if self.detector in DETECTORS:
            _preload_detector(self.detector, built.threshold)

    def __call__(self, photo: Photo, box: Box | None, *, every_face: bool = False) -> Crops:
        """Raise `Rejected` if the photo gives no face at all."""
        settings = self._settings
        if settings.detector not in DETECTORS:
            return Crops([face.face_of(photo, settings, box)], None)
        if not every_face and self._is_surely_ready_crop(photo):
            return Crops([face.whole(photo, settings)], 1)

        photo, found = face.upright_faces_in(photo, settings)
        is_ready = self._is_ready_crop and self._is_ready_crop(photo, found)
        if not found:
            if not is_ready:
                raise Rejected("no face")
            return Crops([face.whole(photo, settings)], 1)
        subject = choose(found, settings.face, photo)
        if is_ready and self._trained.face_ratio:  # The face that the model sees is the one in the usual place.
            subject = choose([one for one in found if self._is_in_usual_place(one, photo)], settings.face, photo)
        faces = [face.whole(photo, settings) if is_ready else self._attempt(photo, subject.box)]

        yunet = face.cached_detector("yunet", settings.threshold) if settings.detector == "yunet" else None
        sizes = bystanders.thorough_sizes(photo) if every_face else bystanders.quick_sizes(photo)
        others = bystanders.bystanders(photo, subject, found, yunet, sizes)
        if every_face:
            faces += [self._attempt(photo, other.box) for other in others]
        return Crops(faces, 1 + len(others))

    def _attempt(self, photo: Photo, box: Box) -> FaceCrop | Rejected:
        try:
            return self._frame(photo, box)
        except Rejected as reason:
            return reason

    def _choose_method(self, built: BuildSettings, *, is_automatic: bool) -> None:
        """Set the method of cropping, or else the margin and the zoom with which the builder's method will do."""
        face_ratio = self._trained.face_ratio
        if not face_ratio:
            advice = "State how much of them the face spans with --face-ratio."
            if not is_automatic:
                raise InputError(f"The framing of the model's training crops is unknown. {advice}")
            log.warning(
                f"The framing of the model's training crops is unknown, so only crops are taken, whole. {advice}"
            )
            self._is_ready_crop = self._is_crop_of_any_framing
            self._frame = _refuse_to_frame
        elif built.detector == "none" and is_automatic:
            self._is_ready_crop = self._is_framed_alike
            self._frame = self._frame_as_in_training
        elif self._settings.detector == "yunet" and self._trained.measured:
            self._frame = self._frame_as_in_training
        else:
            if built.detector == "boxes" and is_automatic:
                log.warning("The model's faces came with boxes, so YuNet stands in for whoever drew them. See --boxes.")
            margin = crop.margin_for(face_ratio) if built.detector == "none" else built.margin
            self._settings = self._settings.model_copy(update={"margin": margin})
            self.zoom = zoom(face_ratio, crop.face_ratio(margin))

    def _frame_as_built(self, photo: Photo, box: Box) -> FaceCrop:
        """Crop as the builder of shard sets does."""
        return face.cropped(photo, box, self._settings)

    def _is_surely_ready_crop(self, photo: Photo) -> bool:
        """Tell at a glance, which costs a third of a search, that an image has one upright face in the usual place."""
        if self._is_ready_crop != self._is_framed_alike or not _has_shape_of_crop(photo):
            return False
        visible_width, visible_height = self._usual_placement.visible
        if abs(math.log(photo.width * visible_height / (photo.height * visible_width))) > SAME_SHAPE:
            return False  # It is probably a loose photo, on which the glance would be wasted.
        found = face.cached_detector("yunet", self._settings.threshold).at_size(photo, GLANCE_SIZE)
        return (
            len(found) == 1 and found[0].score >= turning.SURE_GLANCE_SCORE and self._is_in_usual_place(found[0], photo)
        )

    def _is_framed_alike(self, photo: Photo, found: list[Face]) -> bool:
        """Whether an image is framed as the training crops were."""
        if not found:
            return self._is_crop_of_hard_face(photo)
        return any(self._is_in_usual_place(one, photo) for one in found)

    def _is_crop_of_any_framing(self, photo: Photo, found: list[Face]) -> bool:
        if not found:
            return _has_shape_of_crop(photo)
        subject = choose(found, self._settings.face, photo)
        return framing.placement(subject.box, photo).face_ratio >= MIN_CROP_FACE_RATIO

    @property
    def _usual_placement(self) -> Measurement:
        """Where the face lies in the training crops."""
        return self._trained.measured or ASSUMED_PLACEMENT.model_copy(update={"face_ratio": self._trained.face_ratio})

    def _is_in_usual_place(self, found: Face, photo: Photo) -> bool:
        return framing.is_usual(framing.placement(found.box, photo), self._usual_placement)

    def _is_crop_of_hard_face(self, photo: Photo) -> bool:
        """Return whether an image in which no face was found is likely to be the crop of one all the same."""
        if not _has_shape_of_crop(photo):
            return False
        if not self._trained.shows_faces:  # YuNet might have found none in the training crops either.
            return True
        faint_faces = face.faces_in(photo, self._settings.model_copy(update={"threshold": FAINT_THRESHOLD}))
        return any(self._is_in_usual_place(one, photo) for one in faint_faces)

    def _frame_as_in_training(self, photo: Photo, box: Box) -> FaceCrop:
        """Crop with the face as large as in the training crops, in the same place, and inside the same black bars."""
        crop.check_box(box, photo)
        usual = self._usual_placement
        side = max(1, round(max(box.w, box.h) / usual.face_ratio))
        left = box.x + box.w / 2 - usual.centre[0] * side
        top = box.y + box.h / 2 - usual.centre[1] * side
        pixels = crop.cut(photo, Box(round(left), round(top), side, side), self._settings.max_size)
        visible_width, visible_height = usual.visible
        _black_out_outer_rows(pixels, visible_height)
        _black_out_outer_rows(pixels.swapaxes(0, 1), visible_width)
        return face.encoded(crop.in_source(box, photo), pixels, self._settings)


def _choose_detector(built: BuildSettings, trained: Framing, requested: str | None) -> str:
    """Return the detector that the user `requested`, or else the one that suits the model."""
    if requested not in (None, *DETECTORS, "boxes", "none"):
        raise unknown_name("detector", str(requested), [*DETECTORS, "none"])
    if requested:
        detector = requested
    elif built.detector == "none" and trained.shows_faces is False:
        log.info("No face could be found in the model's training images, so these are taken whole, as those were.")
        detector = "none"
    elif built.detector in DETECTORS:
        detector = built.detector
    else:
        detector = "yunet"
    if built.align and detector not in ("yunet", "none"):
        raise InputError("The model's faces were aligned, which needs the landmarks of --detector yunet.")
    return detector


def _preload_detector(detector: str, threshold: float) -> None:
    """Load a detector now, so as to fail, or download, before any work."""
    try:
        face.cached_detector(detector, threshold)
    except NotFetched as reason:
        raise NotFetched(f"{reason} For crops that are framed as in training, --detector none will do.") from None


def _refuse_to_frame(photo: Photo, box: Box) -> FaceCrop:
    raise Rejected("not a crop: the model's framing is unknown; see --face-ratio")


def _has_shape_of_crop(photo: Photo) -> bool:
    shorter, longer = sorted((photo.width, photo.height))
    return longer <= min(MAX_CROP_SIDE, MAX_CROP_ASPECT_RATIO * shorter)


def _black_out_outer_rows(pixels: Pixels, visible_share: float) -> None:
    """Draw equal black bars at the top and the bottom, in place, leaving `visible_share` of the height."""
    if visible_share >= PADDED_BELOW:
        return
    bar_height = round(len(pixels) * (1 - visible_share) / 2)
    if bar_height:
        pixels[:bar_height] = 0
        pixels[-bar_height:] = 0
