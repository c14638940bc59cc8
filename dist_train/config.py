"""The settings of a training run, and how a recipe and the flags combine into them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import yaml
from pydantic import Field, field_validator

from shards.common import owned
from shards.common.options import Settings, validated
from shards.errors import InputError, unknown_name, without_secrets
from shards.tables import name_key, read_text

PACKAGE = Path(__file__).parent
TEMPLATES = PACKAGE if (PACKAGE / "launch").is_dir() else PACKAGE.parent  # Holds launch/ and slurm/.
MAX_YAML_BYTES = 1 << 20
Auto = Literal["auto"]  # The value is taken from the data.
NO_SPLIT, AUTO_SPLIT = "none", "auto"  # For --val-split.


class DataSettings(Settings):
    """Where the data is and how it is read, none of which changes a batch."""

    data: str = Field(description="the shard set: a folder, or a URL such as s3://bucket/set")
    cache: str | None = Field(None, description="stage shards in this node-local folder (default, for URLs: TMPDIR)")
    cache_gb: float | None = Field(None, ge=0, description="the cache's cap (default: half of the free space)")
    loader: Literal["auto", "dali", "cpu"] = Field("auto", description="`auto` is DALI on CUDA, else the CPU loader")
    workers: int | None = Field(
        None, ge=1, description="batches that each rank loads at once (default: its share of the cores)"
    )

    @field_validator("out", "cache", "feature_cache", check_fields=False)
    @classmethod
    def _on_disk(cls, folder: str | None) -> str | None:
        if folder and "://" in folder:
            raise ValueError("it must be a folder; only --data may be a URL")
        return folder

    def public(self) -> dict[str, Any]:
        """The settings as they may be written down, with no password that a URL holds."""
        return {**self.model_dump(), "data": without_secrets(self.data)}


class TrainSettings(DataSettings):
    """The defaults are the `balanced` recipe: the VMER paper's protocol, fitted to the data and the backbone."""

    out: str = Field(description="the run's folder; the same command resumes it")
    recipe: str = Field("balanced", description="a recipe's name or YAML file (default: balanced); flags override it")
    label: str | None = Field(None, description="what to predict (default: the shard set's main label)")
    train_splits: list[str] = Field([], description="the splits to train on (default: train, or the only split)")
    test_split: str | None = Field(None, description="scored once, at the end (default: test, else val)")
    val_split: str | None = Field(
        None,
        description="chooses the best model; `none` holds out --val-fraction (default: val, if there is also a test)",
    )
    val_fraction: float = Field(0.1, ge=0, le=0.5, description="the share of the training splits that is held out")
    val_images: Annotated[int, Field(ge=0)] | Auto = Field(
        "auto", description="the most held-out images that a validation scores, or 0 for all (default: by the epoch)"
    )
    test_fraction: float = Field(0.1, ge=0, le=0.5, description="the share of a lone `all` split that is the test")

    backbone: str = Field(
        "resnet50", description="vgg16, vggface, resnet50, resnet34, mobilenet_v2, googlenet, or timm/NAME"
    )
    weights: str | None = Field(
        None, description="a file of backbone weights, an earlier run, or `none` (default: the published ones)"
    )
    image_size: int = Field(224, ge=32, le=1024, description="the side of the model's input, in pixels")
    crop_fraction: float = Field(
        1.0, ge=0.5, le=1, description="train on random crops of this share of a face's side, and predict from three"
    )
    face_ratio: float | None = Field(
        None, gt=0, le=2, description="reframe the crops so that the face spans this much of them"
    )
    head: list[Annotated[int, Field(ge=1, le=1 << 15)]] = Field(
        [], max_length=16, description="the hidden widths of a new head, in place of the backbone's dense layers"
    )
    freeze_trunk: bool = Field(False, description="train only a new head")
    freeze_stride: int = Field(0, ge=0, le=16, description="freeze the first layers, down to 1/N of the input's side")
    feature_cache: str | None = Field(
        None, description="keep a frozen trunk's features of five fixed crops in this folder, and train from those"
    )
    dropout: float = Field(0.0, ge=0, lt=1, description="dropout after each hidden dense layer, or before the last")

    sampling: Literal["auto", "balanced", "capped", "balanced-subset", "prior", "shuffle"] = Field(
        "auto", description="each class's share of a batch; `auto` is equal shares, but less for a tiny class"
    )
    shuffle_window: int = Field(16, ge=1, description="how many shards of a class are shuffled together")
    batch_size: Annotated[int, Field(ge=1, le=1 << 17)] | Auto = Field(
        64, description="the global batch, over all ranks; `auto` takes it from the number of training rows"
    )
    augment: Literal["vmer", "flip", "none"] = Field("vmer", description="the augmentation of training images")
    seed: int = Field(0, ge=0, lt=1 << 63, description="decides order, augmentation and dropout, but not the splits")

    optimizer: Literal["adam", "adamw", "sgd"] = Field("adam", description="the optimizer")
    lr: Annotated[float, Field(gt=0)] | Auto = Field(
        5e-4, description="the learning rate at the start; `auto` is that of the `fast` recipe, for the batch size"
    )
    fit_backbone: bool = Field(
        True, description="suit the recipe's rate, warm-up and layer decay to the backbone, unless --lr is given"
    )
    layer_decay: float | None = Field(
        None,
        gt=0,
        le=1,
        description="each block's rate is this share of the next one's (default: 1; a transformer: 0.8)",
    )
    schedule: Literal["step", "plateau", "cosine"] = Field(
        "step", description="decay the rate every few epochs, when validation stalls, or smoothly to zero"
    )
    lr_decay: float = Field(0.5, gt=0, le=1, description="what the learning rate is multiplied by at each decay")
    lr_decay_epochs: int = Field(6, ge=1, description="epochs between decays; under `plateau`, epochs with no gain")
    lr_decays: int = Field(3, ge=0, description="under `plateau`: how many decays come before stopping early may")
    warmup_steps: int | None = Field(
        None, ge=0, description="steps to climb to the rate (default: by the backbone; cosine: 15%%)"
    )
    clip_norm: float | None = Field(None, gt=0, description="scale each step's gradient down to this length")
    weight_decay: float = Field(5e-5, ge=0, description="an L2 penalty; decoupled under adamw")
    label_smoothing: float = Field(
        0.0, ge=0, lt=1, description="the share of each target that is spread over all classes"
    )
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD's momentum")
    epochs: int = Field(20, ge=1, description="the most epochs to train for")
    max_steps: int | None = Field(None, ge=1, description="end the run, as a finished one, after this many steps")
    patience: int = Field(3, ge=0, description="stop after this many validations with no gain; 0 never stops")
    select_by: Literal["auto", "accuracy", "balanced_accuracy"] = Field(
        "auto", description="what the best model is best at; `auto` is what the sampling aims at"
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field("auto", description="`auto` mixes where hardware gains")

    engine: Literal["auto", "ddp", "zero1", "zero2", "zero2-offload", "zero3"] = Field(
        "auto", description="DDP or a DeepSpeed ZeRO stage; `auto` follows the launcher's configuration"
    )
    compile: Literal["auto", "on", "off"] = Field(
        "auto", description="torch.compile; `auto` if a run is long enough to gain"
    )
    cuda_graph: Literal["auto", "on", "off"] = Field(
        "auto", description="replay each step from CUDA graphs; `auto` on a GPU"
    )
    bucket_mb: int = Field(25, ge=1, description="the size of the pieces in which DDP sends gradients between ranks")
    compress_gradients: bool = Field(False, description="send gradients between ranks in bf16, under DDP on CUDA")
    accumulation: int = Field(1, ge=1, description="passes into which each rank cuts its share, to save memory")
    by: list[str] | None = Field(
        None, description="labels to break the test score down by, or `none` (default: up to three small ones)"
    )
    trackers: list[Literal["tensorboard", "wandb", "mlflow"]] = Field([], description="where else to log metrics")
    log_steps: int | None = Field(
        None, ge=1, description="steps between log lines (default: 20, but 5 to 60 seconds apart)"
    )
    checkpoint_steps: int | None = Field(None, ge=1, description="also take a checkpoint every N steps")
    checkpoint_minutes: float = Field(10, gt=0, description="the time after which a checkpoint is due")

    @property
    def head_widths(self) -> list[int] | None:
        """None if the backbone keeps its own dense layers."""
        return self.head if self.head or self.freeze_trunk else None


class RunSettings(TrainSettings):
    """The settings once the data has been seen, with a number in place of each `auto`."""

    batch_size: int
    lr: float
    val_images: int
    val_split: str
    layer_decay: float


# These decide which rows are held out. A model records them, so that evaluation can find the same rows.
CARVING = {"train_splits", "test_split", "val_split", "val_fraction", "test_fraction"}

LENGTH = {"epochs", "max_steps"}

# These do not change what a run computes, so they may differ when it resumes. Its length, and whether it
# has a feature cache at all, are checked separately.
FREE_ON_RESUME = {
    *DataSettings.model_fields,
    *("out", "recipe", "engine", "accumulation", "trackers", "log_steps", "checkpoint_steps", "checkpoint_minutes"),
    *("compile", "cuda_graph", "bucket_mb", "compress_gradients", "by", "feature_cache", *LENGTH),
}


def recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted((TEMPLATES / "launch" / "recipes").glob("*.yaml"))}


def own_copy(template: Path, folder: Path | None = None) -> Path | None:
    """The user's edited copy of a recipe or experiment of ours, where `facetrain init .` puts it.

    If a file of the user's lies in another such `folder`, the copy beside that comes first.
    """
    places = [folder / template.name] if folder and folder.name == template.parent.name else []
    places.append(template.relative_to(TEMPLATES))
    copy = next((path for path in places if path.is_file() and not path.samefile(template)), None)
    if not copy or not owned.is_users_file(copy):
        return None
    unedited = owned.checksum(template) + (PACKAGE / "released-templates.txt").read_text()
    return None if owned.checksum(copy) in unedited else copy.resolve()


class Layer(NamedTuple):
    """The settings that one file adds to a recipe."""

    path: Path
    values: dict[str, Any]
    kind: Literal["ours", "edits", "own"]  # `edits` are where the user's copy of one of ours differs from it.


def resolve(flags: Mapping[str, Any]) -> TrainSettings:
    recipe = {key: value for layer in recipe_layers(flags) for key, value in layer.values.items()}
    validated(TrainSettings, {"data": "", "out": "", **recipe}, f"Recipe {_recipe_name(flags)}: ")
    return validated(TrainSettings, {**recipe, **flags})


class Choices(NamedTuple):
    """Who decides which of a run's settings. Those that neither set names come from our recipes and defaults."""

    chosen: set[str]  # By the user: as a flag, or in a recipe file of their own.
    sized: set[str]  # From the data, since they are `auto`.
    edited: set[str]  # Those of the chosen that come only from a copy of one of our recipes.


def choices(flags: Mapping[str, Any]) -> Choices:
    settings, layers = resolve(flags), recipe_layers(flags)
    named = set(flags).union(*(layer.values for layer in layers if layer.kind == "own"))
    edited = set().union(*(layer.values for layer in layers if layer.kind == "edits")) - named
    sizeable = ("batch_size", "lr", "val_images", "sampling", "select_by")
    return Choices(named | edited, {name for name in sizeable if getattr(settings, name) == "auto"}, edited)


def _recipe_name(flags: Mapping[str, Any]) -> str:
    return str(flags.get("recipe", TrainSettings.model_fields["recipe"].default))


def recipe_layers(flags: Mapping[str, Any]) -> list[Layer]:
    return _layers(_recipe_name(flags), ())


def _layers(name: str, above: tuple[Path, ...]) -> list[Layer]:
    """A recipe's settings, after those of its `base`. `above` are the files that have led to it."""
    folder = above[-1].parent if above else None
    ours = recipes().get(name.lower())
    path = ours or (folder or Path()) / name
    if not path.is_file():
        raise unknown_name("recipe or file", name, recipes())
    if path.resolve() in above:
        raise InputError(f"The recipe {path} is its own base.")
    values = settings_in(read_mapping(path))
    copy = own_copy(ours, folder) if ours else None
    copied = settings_in(read_mapping(copy)) if copy and copy not in above else values
    base = copied.pop("base", None)
    values.pop("base", None)
    below = _layers(str(base), (*above, path.resolve(), *filter(None, [copy]))) if base else []
    layer = Layer(path, values, "ours" if ours else "own")
    if not copy or copied is values:
        return [*below, layer]
    defaults = {key: field.default for key, field in TrainSettings.model_fields.items()}
    without_line = defaults | {key: value for each in below for key, value in each.values.items()}
    deleted = values.keys() - copied.keys() - {"fit_backbone"}  # The copies of 0.2.0 never had that line.
    edits = {key: value for key, value in copied.items() if value != values.get(key)}
    return [*below, layer, Layer(copy, edits | {key: without_line[key] for key in sorted(deleted)}, "edits")]


def setting_name(name: Any) -> str:
    return name_key(str(name)).lstrip("-").replace("-", "_")


def settings_in(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """With names spelled as the fields are, and YAML's ways of saying nothing as None."""
    named = {setting_name(key): None if value in ("", "null", "~") else value for key, value in mapping.items()}
    if len(named) < len(mapping):
        raise InputError(f"One setting is given twice, spelled differently, among: {', '.join(mapping)}.")
    return named


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that a class called `no` stays one, and refuses repeated keys and aliases."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(problem=f"{name!r} is given twice", problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)

    def fetch_alias(self) -> None:
        raise yaml.MarkedYAMLError(problem="aliases are not supported", problem_mark=self.get_mark())


def read_mapping(path: Path) -> dict[str, Any]:
    """A user's YAML or JSON file of `name: value` pairs."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise InputError(f"{path} is larger than {MAX_YAML_BYTES >> 20} MiB, the limit for a YAML file.")
    try:
        content = yaml.load(read_text(path).expandtabs(2), _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of the form `name: value`.")
    return content
