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

CropMethod = Callable[[Photo, Box | None], FaceCrop]


class Cropper:
    """Crops photos for a model, by a method that it chooses once from how the model's training crops were made.

    Call it with a photo, and with the face's box if that is given. The model takes the middle `zoom` of the crop.
    """

    def __init__(self, built: BuildSettings, trained: Framing, detector: str | None) -> None:
        """`built` and `trained` describe the model's training data. `detector` is the user's choice, if any."""
        self.zoom = 1.0
        self._trained = trained
        used_detector = _choose_detector(built, trained, detector)
        self._settings = built.model_copy(update={"detector": used_detector})
        self._crop: CropMethod = self._crop_as_built
        if used_detector != "none":
            self._choose_method(built, is_automatic=not detector)
        if used_detector in DETECTORS:
            _preload_detector(used_detector, built.threshold)

    def __call__(self, photo: Photo, box: Box | None) -> FaceCrop:
        return self._crop(photo, box)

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
            self._crop = self._accept_only_crops
        elif built.detector == "none" and is_automatic:
            self._crop = self._reframe_unless_framed_alike
        elif self._settings.detector == "yunet" and self._trained.measured:
            self._crop = self._reframe
        else:
            if built.detector == "boxes" and is_automatic:
                log.warning("The model's faces came with boxes, so YuNet stands in for whoever drew them. See --boxes.")
            margin = crop.margin_for(face_ratio) if built.detector == "none" else built.margin
            self._settings = self._settings.model_copy(update={"margin": margin})
            self.zoom = zoom(face_ratio, crop.face_ratio(margin))

    def _crop_as_built(self, photo: Photo, box: Box | None) -> FaceCrop:
        """Crop as the builder of shard sets does."""
        return face.face_of(photo, self._settings, box)

    def _reframe(self, photo: Photo, _: Box | None) -> FaceCrop:
        """Find the face, and frame it as the training crops were measured to be."""
        photo, faces = face.upright_faces_in(photo, self._settings)
        if not faces:
            raise Rejected("no face")
        return self._frame_as_in_training(photo, self._chosen_box(faces, photo))

    def _reframe_unless_framed_alike(self, photo: Photo, _: Box | None) -> FaceCrop:
        """Take an image whole if it is framed as the training crops were, and reframe any other."""
        photo, faces = face.upright_faces_in(photo, self._settings)
        if faces and not self._has_face_in_usual_place(faces, photo):
            return self._frame_as_in_training(photo, self._chosen_box(faces, photo))
        if not faces and not self._is_crop_of_hard_face(photo):
            raise Rejected("no face")
        return face.whole(photo, self._settings)

    def _accept_only_crops(self, photo: Photo, _: Box | None) -> FaceCrop:
        """Take an image whole if it looks like a crop of any framing, and reject any other."""
        photo, faces = face.upright_faces_in(photo, self._settings)
        if faces:
            placement = framing.placement(self._chosen_box(faces, photo), photo)
            if placement.face_ratio < MIN_CROP_FACE_RATIO:
                raise Rejected("not a crop: the model's framing is unknown; see --face-ratio")
        elif not _has_shape_of_crop(photo):
            raise Rejected("no face")
        return face.whole(photo, self._settings)

    def _chosen_box(self, faces: list[Face], photo: Photo) -> Box:
        return choose(faces, self._settings.face, photo).box

    @property
    def _usual_placement(self) -> Measurement:
        """Where the face lies in the training crops."""
        return self._trained.measured or ASSUMED_PLACEMENT.model_copy(update={"face_ratio": self._trained.face_ratio})

    def _has_face_in_usual_place(self, faces: list[Face], photo: Photo) -> bool:
        placements = (framing.placement(detected.box, photo) for detected in faces)
        return any(framing.is_usual(placement, self._usual_placement) for placement in placements)

    def _is_crop_of_hard_face(self, photo: Photo) -> bool:
        """Return whether an image in which no face was found is likely to be the crop of one all the same."""
        if not _has_shape_of_crop(photo):
            return False
        if not self._trained.shows_faces:  # YuNet might have found none in the training crops either.
            return True
        faint_faces = face.faces_in(photo, self._settings.model_copy(update={"threshold": FAINT_THRESHOLD}))
        return self._has_face_in_usual_place(faint_faces, photo)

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
        load_detector(detector, threshold)
    except NotFetched as reason:
        raise NotFetched(f"{reason} For crops that are framed as in training, --detector none will do.") from None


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
