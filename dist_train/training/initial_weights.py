"""Where a run's first weights come from: a publisher, a file, an earlier run, or nowhere."""

from functools import cached_property
from pathlib import Path

from dist_train.config.sections import ModelSettings
from dist_train.models import backbones
from dist_train.models.metadata import ModelMetadata
from dist_train.models.store import METADATA, MODEL, WEIGHTS, StoredModel
from shards.errors import InputError

RANDOM = "none"  # The value of --weights.


class InitialWeights:
    """What --weights means, and with it which backbone the run has."""

    def __init__(self, settings: ModelSettings, run: Path | None = None, *, backbone_is_typed: bool = True) -> None:
        """`run` is the folder of the run, which may have begun already."""
        self._settings = settings
        self._run = run
        self._backbone_is_typed = backbone_is_typed
        self._path = Path(settings.weights) if settings.weights and settings.weights != RANDOM else None

    @cached_property
    def parent(self) -> StoredModel | None:
        """The model of the earlier run that --weights names, or lies in."""
        if not self._path:
            return None
        path = self._path.resolve()
        if path.is_dir():
            return StoredModel.open(path)
        folder = path.parents[2] / MODEL if path.match("checkpoints/*/*") else path.parent
        return StoredModel.open(folder) if (folder / METADATA).is_file() else None

    @cached_property
    def _own_model(self) -> ModelMetadata | None:
        """A run that resumes no longer needs its --weights. If they are gone, its own model says what they were."""
        if self._path and not self._path.exists() and self._run and (self._run / MODEL / METADATA).is_file():
            return StoredModel.open(self._run).metadata
        return None

    @cached_property
    def backbone(self) -> str:
        """That of the settings, unless it was not typed and an earlier run brings its own."""
        wanted = self._settings.backbone
        if not self._backbone_is_typed and self._own_model:
            return self._own_model.backbone
        if not self.parent:
            return wanted
        parent = self.parent.metadata
        architecture = backbones.architecture(wanted)
        if not self._backbone_is_typed and architecture != parent.architecture:
            return parent.backbone
        # What follows the dot names only the pretrained weights.
        if architecture.partition(".")[0] != parent.architecture.partition(".")[0]:
            raise InputError(f"{self._settings.weights} is a {parent.backbone}, not a {wanted}. Leave --backbone out.")
        return wanted

    def file(self) -> Path | None:
        """The file to load, which is downloaded if need be. None stands for random weights."""
        if not self._settings.weights:
            return backbones.pretrained_file(backbones.architecture(self.backbone))
        if self._path and self._path.is_dir() and self.parent:
            return self.parent.folder / WEIGHTS
        return self._path

    def describe(self) -> str:
        """Whose they are and on what terms, for the model's card. It names no path."""
        architecture = backbones.architecture(self.backbone)
        if not self._settings.weights:
            return backbones.terms(architecture)
        if not self._path:
            return "random weights"
        if self.parent:
            parent = self.parent.metadata
            return f"an earlier model of {', '.join(parent.label_names)}, which started from {parent.origin}"
        if self._own_model:
            return self._own_model.origin
        description = f"the file {self._path.name}, under its own terms"
        if self.backbone in backbones.BACKBONES:
            description += f" (the published ones are {backbones.terms(architecture)})"
        return description
