"""Train face-attribute classifiers on millions of images.

    data = facetrain.build("photos", format="csv", out="shards")
    run = facetrain.train(data, out="run", recipe="fast", label="gender")
    facetrain.evaluate(run, data=data, by="age_group")

Each function is a command of the `facetrain` program, and its keywords are that command's flags.
"""

import importlib
from typing import Any

from dist_train.runtime.process import restoring_environment

# Importing torch takes seconds, so each name waits until it is asked for. __init__.pyi is generated from this.
_MODULES = {
    "dist_train.pipelines.build": ["build", "merge", "combine"],
    "dist_train.pipelines.shard_sets": ["Shards"],
    "dist_train.pipelines.train": ["train", "Run"],
    "dist_train.pipelines.evaluate": ["evaluate", "Evaluation"],
    "dist_train.pipelines.compare": ["compare", "Comparison"],
    "dist_train.pipelines.refit": ["refit"],
    "dist_train.pipelines.inspect": ["inspect", "Inspection"],
    "dist_train.pipelines.predict": ["predict", "Predictions", "load_model"],
    "dist_train.prediction.predictor": ["Predictor"],
    "dist_train.prediction.rows": ["Prediction"],
    "dist_train.tasks.target": ["LabelPrediction"],
    "dist_train.pipelines.explain": ["explain", "Explanations"],
    "dist_train.pipelines.export": ["export", "ExportedModel"],
    "dist_train.pipelines.experiment": ["experiment", "Experiment", "RunsFailed"],
    "dist_train.pipelines.report": ["report", "Report"],
    "dist_train.data.loader": ["FaceLoader"],
    "dist_train.data.batches": ["Batch"],
    "shards.errors": ["FacetrainError", "InputError"],
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("facetrain")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with restoring_environment():
        globals()[name] = getattr(importlib.import_module(_MODULE_OF[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
