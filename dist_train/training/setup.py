"""Everything that a run needs before its first step, with all checks made before anything is written."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from dist_train.config.recipes import Author, TrainRequest
from dist_train.config.sizing import epochs_for
from dist_train.config.training import LoaderSettings, RunSettings
from dist_train.data.augment.operations import augmentations_for
from dist_train.data.faces import FaceSet
from dist_train.data.loader import Loader
from dist_train.models import backbones
from dist_train.models.families import Family
from dist_train.runs.folder import RunFolder
from dist_train.runtime.ranks import Ranks
from dist_train.training import resuming
from dist_train.training.auto_settings import family_to_fit, filled_in
from dist_train.training.initial_weights import InitialWeights
from dist_train.training.resuming import FixedAtStart
from dist_train.training.schedule import USUAL_EPOCHS, Schedule, epochs_per_validation
from dist_train.training.trackers import check_installed
from shards.common.progress import log
from shards.errors import InputError
from shards.tables import identity_columns, name_key


@dataclass(frozen=True)
class Setup:
    """What `prepare` has worked out. `fit` hands its pieces to the parts that need them."""

    settings: RunSettings
    faces: FaceSet
    loader: Loader
    schedule: Schedule
    initial_weights: InitialWeights
    family: Family | None  # That of the backbone, if the recipe was fitted to it.
    fixed: FixedAtStart


def prepare(request: TrainRequest, ranks: Ranks) -> Setup:
    """Open the data and settle the settings, on every rank. A run keeps the values that it began with."""
    for layer in request.layers:
        if layer.author is Author.EDITED_COPY and layer.values:
            log.info(f"Taking {', '.join(layer.values)} from {layer.path}, which differs from the built-in recipe.")
    run = RunFolder(Path(request.settings.out))
    resumed = request.with_values(ranks.on_main(lambda: resuming.kept_settings(run, request)))
    fixed = ranks.on_main(lambda: resuming.fixed_at_start(run))
    # The main rank goes first. The others then take its choice of loader, and whatever it has found in the data.
    setup = ranks.following_main(
        lambda choices: _prepare_rank(resumed, ranks, *choices),
        (str(request.settings.loader), fixed),
        lambda of_main: (of_main.loader.backend, of_main.fixed),
    )
    if len(set(ranks.gather(setup.faces.fingerprint))) > 1:
        raise ranks.reported_once(InputError("--data is not the same shard set on every node."))
    return setup


def _prepare_rank(request: TrainRequest, ranks: Ranks, backend: str, fixed: FixedAtStart) -> Setup:
    """`backend` takes the place of --loader."""
    settings = request.settings
    initial_weights = InitialWeights(settings, Path(settings.out), backbone_is_typed="backbone" in request.typed)
    settings = settings.model_copy(update={"backbone": initial_weights.backbone})
    backbones.architecture(settings.backbone)  # Refuses an unknown one.
    if settings.feature_cache and (not settings.freeze_trunk or augmentations_for(settings)):
        raise InputError(
            "--feature-cache holds features of unchanging images: add --freeze-trunk --augment none, and ask for no "
            "other augmentation."
        )
    check_installed(settings.trackers)

    loader_settings = LoaderSettings.taken_from(settings, loader=backend).honouring_val_fraction(request.chosen)
    faces = FaceSet.open(loader_settings, ranks.count, fixed.copy_groups)
    place = ranks.rank, ranks.count, ranks.device
    as_classes = fixed.task_version == 1
    loader = Loader(faces, loader_settings, "train", *place, fixed.split_version, numbers_as_classes=as_classes)
    _check_learnable(loader)
    _check_column_names(loader)
    loader.labels.require_groups_in(loader.rows, "training")
    if settings.schedule == "plateau" and not len(loader.splits.holdout):
        raise InputError("--schedule plateau watches validation, and no rows can be spared for it. Use `step`.")

    epochs = epochs_for(len(loader.rows)) if settings.epochs == "auto" else settings.epochs
    is_exact = "epochs" in request.typed and settings.epochs != "auto"  # A recipe's are multiplied if they are short.
    multiple = fixed.epochs_per_validation or _epochs_per_validation(loader, USUAL_EPOCHS if is_exact else epochs)
    epochs *= 1 if is_exact else multiple
    family = family_to_fit(settings, request.chosen)
    run_settings = filled_in(settings, loader, family, epochs, multiple)
    return Setup(
        settings=run_settings,
        faces=faces,
        loader=loader,
        schedule=Schedule(run_settings, run_settings.lr, len(loader), multiple),
        initial_weights=initial_weights,
        family=family,
        fixed=fixed._replace(copy_groups=faces.copies.found_groups, epochs_per_validation=multiple),
    )


def _epochs_per_validation(loader: Loader, recipe_epochs: int) -> int:
    assert loader.sampler
    if loader.splits.version == 1:
        return epochs_per_validation(loader.sampler, loader.batch_size, None)
    return epochs_per_validation(loader.sampler, loader.batch_size, recipe_epochs)


def _check_learnable(loader: Loader) -> None:
    for label in loader.labels.columns:
        name = label.name
        if identity_columns([name]) and loader.splits.version > 1:
            others = [other for other in loader.faces.manifest.labels if not identity_columns([other])]
            raise InputError(f"{name!r} says who is shown, which is never learned. Give --label: {', '.join(others)}.")
        class_count = (label.counts(label.known(loader.rows)) > 0).sum()
        if not class_count:
            raise InputError(f"No training face has the label {name!r}; there is nothing to learn.")
        if class_count == 1:
            raise InputError(f"The training rows have only one class of {name!r}; there is nothing to learn.")


def _check_column_names(loader: Loader) -> None:
    """The class `color_red` of `hair`, and the class `red` of `hair_color`, would share a column of the predictions."""
    by_label = loader.classes_by_label.items()
    columns = Counter(
        column for label, classes in by_label for column in {name_key(f"p_{label}_{name}") for name in classes}
    )
    for column, count in columns.items():
        if count > 1:
            raise InputError(f"Two of these labels would both write the column {column}. Leave one out, or rename it.")
