"""The settings of training, in sections. A part of the program asks for the section that it needs.

A field here is at once a flag of `facetrain train`, a keyword of `facetrain.train` and a key of a recipe. Stored runs
do not mention a new one, so either its default is what they did, or `runs/records.py` fills that in.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from shards.common.options import FolderName, PathName, Settings

Auto = Literal["auto"]  # The value is taken from the data.
Sampling = Literal["auto", "balanced", "capped", "balanced-subset", "prior", "shuffle"]
AugmentationPreset = Literal["vmer", "flip", "none"]
NO_SPLIT, AUTO_SPLIT = "none", "auto"  # Values of --val-split that name no split.
QUALITIES = ("face_size", "blur", "exposure", "head_turn")  # Values of --by that are measured from the images.


def _on_disk(folder: str) -> str:
    if "://" in folder:
        raise ValueError("it must be a folder; only --data may be a URL")
    return folder


def _lone_or_several(names: str | list[str] | None) -> str | list[str] | None:
    """A list of one is the name itself, as config.yaml has it."""
    if isinstance(names, list) and len(names) < 2:
        return names[0] if names else None
    return names


def _names_or_none(names: Any) -> Any:
    """A recipe or a grid may give a lone name, or `none`."""
    listed = [names] if isinstance(names, str) else names
    return [name for name in listed if str(name).lower() != "none"] if isinstance(listed, list) else names


LabelNames = Annotated[list[str], BeforeValidator(_names_or_none)]
LocalFolder = Annotated[FolderName, AfterValidator(_on_disk)]


class StorageSettings(Settings):
    """Where the data is, and how it is read."""

    data: FolderName = Field(description="the shard set: a folder, or a URL such as s3://bucket/set")
    cache: LocalFolder | None = Field(
        None, description="stage shards in this node-local folder (default, for URLs: TMPDIR)"
    )
    cache_gb: float | None = Field(None, ge=0, description="the cache's cap (default: half of the free space)")
    loader: Literal["auto", "dali", "cpu"] = Field("auto", description="`auto` is DALI on CUDA, else the CPU loader")
    workers: int | None = Field(
        None, ge=1, description="batches that each rank loads at once (default: its share of the cores)"
    )


class SplitSettings(Settings):
    """Which rows are for training, validation and test."""

    train_splits: list[str] = Field([], description="the splits to train on (default: train, or the only split)")
    test_split: str | None = Field(None, description="scored once, at the end (default: test, else val)")
    val_split: str | None = Field(
        None,
        description="chooses the best model; `none` holds out --val-fraction (default: val, if there is also a test)",
    )
    val_fraction: float = Field(0.1, ge=0, le=0.5, description="the share of the training splits that is held out")
    test_fraction: float = Field(0.1, ge=0, le=0.5, description="the share of a lone `all` split that is the test")


class BatchSettings(Settings):
    """Which samples a batch holds, and what is done to their pixels."""

    label: Annotated[str | list[str] | None, AfterValidator(_lone_or_several)] = Field(
        None, description="one or more labels to predict, or `all`; the first sets the quotas (default: the main one)"
    )
    image_size: int = Field(224, ge=1, le=4096, description="the side of the model's input, in pixels")
    crop_fraction: Annotated[float, Field(ge=0.5, le=1)] | Auto = Field(
        1.0,
        description="train on random crops of this share of a side, and predict from three; `auto` is by the rows",
    )
    face_ratio: float | None = Field(
        None, gt=0, le=2, description="reframe the crops so that the face spans this much of them"
    )
    sampling: Sampling = Field(
        "auto", description="each class's share of a batch; `auto` is equal shares, but less for a tiny class"
    )
    balance_by: LabelNames = Field(
        [], max_length=4, description="give each class equal shares of these labels' groups, such as each gender"
    )
    shuffle_window: int = Field(16, ge=1, description="how many shards of a class are shuffled together")
    batch_size: Annotated[int, Field(ge=1, le=1 << 17)] | Auto = Field(
        64, description="the global batch, over all ranks; `auto` takes it from the number of training rows"
    )
    augment: AugmentationPreset = Field("vmer", description="the augmentation of training images")
    rotate: float = Field(0.0, ge=0, le=45, description="also turn each image at random, by up to this many degrees")
    scale_jitter: float = Field(
        0.0, ge=0, le=0.5, description="also enlarge or shrink each image at random, by a factor of up to 1 + this"
    )
    seed: int = Field(0, ge=0, lt=1 << 63, description="decides order, augmentation and dropout, but not the splits")

    @property
    def label_names(self) -> list[str]:
        """The words of --label."""
        return [self.label] if isinstance(self.label, str) else self.label or []


class ModelSettings(Settings):
    """The network, and the weights that it starts from."""

    backbone: str = Field(
        "resnet50", description="vgg16, vggface, resnet50, resnet34, mobilenet_v2, googlenet, or timm/NAME"
    )
    weights: PathName | None = Field(
        None, description="a file of backbone weights, an earlier run, or `none` (default: the published ones)"
    )
    head: list[Annotated[int, Field(ge=1, le=1 << 15)]] = Field(
        [], max_length=16, description="the hidden widths of a new head, in place of the backbone's dense layers"
    )
    freeze_trunk: bool = Field(False, description="train only a new head")
    freeze_stride: int = Field(0, ge=0, le=16, description="freeze the first layers, down to 1/N of the input's side")
    feature_cache: LocalFolder | None = Field(
        None, description="keep a frozen trunk's features of five fixed crops in this folder, and train from those"
    )
    dropout: float = Field(0.0, ge=0, lt=1, description="dropout after each hidden dense layer, or before the last")

    @property
    def head_widths(self) -> list[int] | None:
        """The hidden widths of a new head, or None if the backbone keeps its own dense layers."""
        return self.head if self.head or self.freeze_trunk else None


class LossSettings(Settings):
    """The loss."""

    label_smoothing: float = Field(
        0.0, ge=0, lt=1, description="the share of each target that is spread over all classes"
    )
    order_spread: float = Field(
        0.5,
        ge=0,
        le=3,
        description="the deviation, in classes, by which an ordered class's target is spread; 0 for none",
    )


class OptimizerSettings(Settings):
    """The optimizer."""

    optimizer: Literal["adam", "adamw", "sgd"] = Field("adam", description="the optimizer")
    weight_decay: float = Field(5e-5, ge=0, description="an L2 penalty; decoupled under adamw")
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD's momentum")
    clip_norm: float | None = Field(None, gt=0, description="scale each step's gradient down to this length")
    layer_decay: float | None = Field(
        None,
        gt=0,
        le=1,
        description="each block's rate is this share of the next one's (default: 1; a transformer: 0.8)",
    )


class ScheduleSettings(Settings):
    """The learning rate, and the length of the run."""

    lr: Annotated[float, Field(gt=0)] | Auto = Field(
        5e-4, description="the learning rate at the start; `auto` is that of the `fast` recipe, for the batch size"
    )
    fit_backbone: bool = Field(
        True, description="suit the recipe's rate, warm-up and layer decay to the backbone, unless --lr is given"
    )
    schedule: Literal["step", "plateau", "cosine", "cooldown"] = Field(
        "step", description="decay the rate every few epochs, when validation stalls, smoothly, or only towards the end"
    )
    lr_decay: float = Field(0.5, gt=0, le=1, description="what the learning rate is multiplied by at each decay")
    lr_decay_epochs: int = Field(6, ge=1, description="epochs between decays; under `plateau`, epochs with no gain")
    lr_decays: int = Field(3, ge=0, description="under `plateau`: how many decays come before the run may stop early")
    warmup_steps: int | None = Field(
        None, ge=0, description="steps to climb to the rate (default: by the backbone, or 15% of the run)"
    )
    epochs: Annotated[int, Field(ge=1)] | Auto = Field(
        20, description="the most epochs to train for; `auto` takes them from the number of training rows"
    )
    max_steps: int | None = Field(None, ge=1, description="end the run, as a finished one, after this many steps")
    patience: int = Field(3, ge=0, description="stop after this many validations with no gain; 0 never stops")

    @property
    def decays_to_zero(self) -> bool:
        """Whether the rate depends on the run's length, at whose end it reaches zero."""
        return self.schedule in ("cosine", "cooldown")


class ScoringSettings(Settings):
    """Validation, and the final test."""

    val_images: Annotated[int, Field(ge=0)] | Auto = Field(
        "auto", description="the most held-out images that a validation scores, or 0 for all; `auto` suits the epoch"
    )
    select_by: Literal["auto", "accuracy", "balanced_accuracy", "worst_group"] = Field(
        "auto", description="what the best model is best at, for classes; `auto` is what the sampling aims at"
    )
    calibrate: bool = Field(True, description="fit each label's temperature, and a number's range, on validation rows")
    by: list[str] | None = Field(
        None, description="labels to break the test score down by, or `none` (default: up to three small ones)"
    )


class EngineSettings(Settings):
    """How each step is computed."""

    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto", description="`auto` is mixed precision where the hardware gains by it"
    )
    engine: Literal["auto", "ddp", "zero1", "zero2", "zero2-offload", "zero3"] = Field(
        "auto", description="DDP or a DeepSpeed ZeRO stage; `auto` follows the launcher's configuration"
    )
    compile: Literal["auto", "on", "off"] = Field(
        "auto", description="torch.compile; `auto` uses it if a run is long enough to gain"
    )
    cuda_graph: Literal["auto", "on", "off"] = Field(
        "auto", description="replay each step from CUDA graphs; `auto` tries it on a GPU"
    )
    bucket_mb: int = Field(25, ge=1, description="the size of the pieces in which DDP sends gradients between ranks")
    compress_gradients: bool = Field(False, description="send gradients between ranks in bf16, under DDP on CUDA")
    accumulation: int = Field(1, ge=1, description="passes into which each rank cuts its share, to save memory")


class LoggingSettings(Settings):
    """Logs and checkpoints."""

    trackers: list[Literal["tensorboard", "wandb", "mlflow"]] = Field([], description="where else to log metrics")
    log_steps: int | None = Field(
        None, ge=1, description="steps between log lines (default: 20, but 5 to 60 seconds apart)"
    )
    checkpoint_steps: int | None = Field(None, ge=1, description="also take a checkpoint every N steps")
    checkpoint_minutes: float = Field(10, gt=0, description="the time after which a checkpoint is due")


class RunFolderSettings(Settings):
    """The run."""

    out: LocalFolder = Field(description="the run's folder; the same command resumes it")
    recipe: PathName = Field("balanced", description="a recipe's name or YAML file; other settings override it")
