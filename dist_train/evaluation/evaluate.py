"""`facetrain evaluate`: run a model on the rows that it may be scored on, and write the results."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.data.copies import Copies
from dist_train.data.prefetch import Prefetcher
from dist_train.data.storage.reader import OpenShards, open_shards
from dist_train.evaluation import results
from dist_train.evaluation.inference import probabilities
from dist_train.evaluation.predictions import OUR_COLUMNS
from dist_train.evaluation.selection import Overlap, Selection, account, groups_of, overlap_with_seen, select
from dist_train.evaluation.settings import EvaluateSettings
from dist_train.models.classifier import Classifier
from dist_train.models.store import StoredModel
from dist_train.runtime.hardware import inference_batch_size
from dist_train.runtime.ranks import Ranks
from dist_train.scores import ages, metrics
from dist_train.scores.outcomes import Outcomes
from shards.common.owned import OnConflict


def evaluate(
    run: Path,
    settings: EvaluateSettings,
    ranks: Ranks,
    copies: Copies | None = None,
    on_conflict: OnConflict = OnConflict.REFUSE,
) -> dict[str, Any]:
    """A run passes the `copies` of the data that it has opened, since by now --data may lead elsewhere."""
    out = Path(settings.out)
    if on_conflict is OnConflict.REFUSE:
        ranks.on_main(lambda: results.check_folder(out))
    model, classifier = _same_model_everywhere(run, ranks)
    copies = copies or Copies(
        ranks.main_first(lambda: open_shards(settings.data, settings.cache, settings.cache_gb, ranks.count))
    )
    chosen = ranks.main_first(lambda: select(model, copies, settings))
    groups = ranks.main_first(lambda: groups_of(chosen.index.data, settings.by, chosen.rows))
    overlap = ranks.on_main(lambda: overlap_with_seen(model, chosen, copies))
    is_scored = ~overlap.is_seen | settings.include_seen
    told = ranks.on_main(lambda: account(chosen, overlap, is_scored)) | {"model_step": model.about.step}
    is_run = is_scored | chosen.is_own_test  # Papers report the whole of a dataset's test split.
    ranks.on_main(lambda: out.mkdir(parents=True, exist_ok=True))
    found = _probabilities(model, classifier, chosen.only(is_run), copies.opened, settings, ranks)

    def write() -> dict[str, Any]:
        about = model.about
        places = ages.places(about.classes, about.ordinal)
        ran = chosen.only(is_run)
        columns = {name: column.only(is_run) for name, column in groups.items()}
        outcomes = Outcomes(about.classes, places, ran.truth, found.argmax(axis=1), ran.identities, found, columns)
        scored = outcomes.only(is_scored[is_run])
        scores = metrics.assess(scored) | _other_readings(outcomes, overlap, is_scored, is_run) | told
        header = [*OUR_COLUMNS, *(f"p_{name}" for name in about.classes)]
        has_identities = any(chosen.index.data.manifest.summary.identities.values())
        extra = [name for name in (["identity", *groups] if has_identities else groups) if name not in header]
        results.write(out, scores, [*header, *extra], _predictions(chosen.only(is_scored), scored, extra), on_conflict)
        return scores

    return ranks.on_main(write)


def _same_model_everywhere(run: Path, ranks: Ranks) -> tuple[StoredModel, Classifier]:
    """A live run may put a better model in place just as the ranks read it."""
    while True:
        model = ranks.main_first(lambda: StoredModel.open(run))
        if len(set(ranks.gather(model.about.step))) == 1:
            return model, model.classifier().on(ranks.device)


def _probabilities(
    model: StoredModel,
    classifier: Classifier,
    chosen: Selection,
    opened: OpenShards,
    settings: EvaluateSettings,
    ranks: Ranks,
) -> NDArray[np.float32]:
    def make_feed(loader: str) -> Prefetcher:
        size = model.about.preprocessing.image_size
        return Prefetcher(
            chosen.index,
            opened.store,
            chosen.rows,
            image_size=size,
            batch_size=settings.batch_size or inference_batch_size(size, ranks.device),
            loader=loader,
            device=ranks.device,
            workers=settings.workers or ranks.cores,
            zoom=chosen.zoom,
        )

    feed = ranks.following_main(make_feed, str(settings.loader), lambda feed: feed.decoder.name)
    batches = feed.once(chosen.rows, ranks.rank, ranks.count)
    return probabilities(classifier, len(model.about.classes), batches, chosen.rows, ranks)


def _other_readings(
    outcomes: Outcomes, overlap: Overlap, is_scored: NDArray[np.bool_], is_run: NDArray[np.bool_]
) -> dict[str, Any]:
    """The headline scores with the seen photos, and without the seen people, where that makes a difference."""
    readings = {}
    if (is_run & ~is_scored).any():
        readings["with_seen"] = metrics.headline(outcomes)
    is_stranger = is_scored & ~overlap.is_known_person
    if 0 < is_stranger.sum() < is_scored.sum():
        readings["without_seen_identities"] = metrics.headline(outcomes.only(is_stranger[is_run]))
    return readings


def _predictions(chosen: Selection, outcomes: Outcomes, extra: list[str]) -> Iterator[list[object]]:
    assert outcomes.probabilities is not None
    tables = chosen.index.records(["key", "source", *extra], chosen.rows)
    records, classes = (row for table in tables for row in table.to_pylist()), outcomes.classes
    for record, truth, predicted, line in zip(
        records, outcomes.truth.tolist(), outcomes.predicted.tolist(), outcomes.probabilities, strict=True
    ):
        rounded = [round(value, 7) for value in line.tolist()]
        yield [record["key"], record["source"], classes[truth], classes[predicted], *rounded, *map(record.get, extra)]
