"""Running a model on the rows that it may be scored on, and scoring it."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dist_train.config.commands import EvaluateSettings
from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows
from dist_train.data.prefetch import Prefetcher
from dist_train.evaluation.overlap import account_for, find_overlap
from dist_train.evaluation.predictions import OUR_COLUMNS
from dist_train.evaluation.selection import Mask, Selection, select
from dist_train.models.store import StoredModel
from dist_train.runs import evaluations
from dist_train.runtime.hardware import inference_batch_size
from dist_train.runtime.ranks import Ranks
from dist_train.scores.assess import assess
from dist_train.scores.metrics import headline
from dist_train.scores.outcomes import Outcomes
from dist_train.scores.types import Account, Scores
from dist_train.tasks.groups import groups_of
from dist_train.tasks.inference import probabilities
from dist_train.tasks.task import Task
from shards.common.owned import OnConflict
from shards.common.progress import Progress

DIGITS = 7  # Of a probability in predictions.csv.


def score_model(
    run: Path, faces: FaceSet, settings: EvaluateSettings, ranks: Ranks, on_conflict: OnConflict = OnConflict.REFUSE
) -> Scores:
    """Score the run's model on `faces`, on all ranks together. With an --out, write the scores and the predictions."""
    out = Path(settings.out) if settings.out else None
    model = _same_model_everywhere(run, ranks)
    selection = ranks.main_first(lambda: select(model, faces, settings))
    groups = ranks.main_first(lambda: groups_of(faces, settings.by, selection.rows))
    overlap = ranks.on_main(lambda: find_overlap(model, selection, faces))
    is_scored = ~overlap.is_seen | settings.include_seen
    account = ranks.on_main(lambda: account_for(selection, overlap, is_scored))
    account.data_fingerprint = faces.fingerprint
    account.model_step = model.metadata.step

    is_predicted = is_scored | selection.is_own_test  # Papers report the whole of a dataset's test split.
    predicted = selection.only(is_predicted)
    groups = {name: column.only(is_predicted) for name, column in groups.items()}
    if out:
        ranks.on_main(lambda: out.mkdir(parents=True, exist_ok=True))
    task = Task.load(model, ranks.device)
    outputs = _predict(task, model.metadata.preprocessing.image_size, faces, predicted, settings, ranks)

    def score_and_write() -> Scores:
        outcomes = task.target.outcomes(predicted.truth, outputs, predicted.identities, groups)
        _add_other_readings(account, outcomes, is_scored[is_predicted], overlap.is_known_person[is_predicted])
        scored = outcomes.only(is_scored[is_predicted])
        scores = assess(scored, account)
        if out:
            _write_predictions(out, faces, selection.rows[is_scored], scored, on_conflict)
            evaluations.write_scores(out, scores, on_conflict)
        return scores

    return ranks.on_main(score_and_write)


def _same_model_everywhere(run: Path, ranks: Ranks) -> StoredModel:
    """A live run may put a better model in place just as the ranks read it."""
    while True:
        model = ranks.main_first(lambda: StoredModel.open(run))
        if len(set(ranks.gather(model.metadata.step))) == 1:
            return model


def _predict(
    task: Task, image_size: int, faces: FaceSet, selection: Selection, settings: EvaluateSettings, ranks: Ranks
) -> NDArray[np.float32]:
    def make_prefetcher(loader: str) -> Prefetcher:
        return Prefetcher(
            faces.index,
            faces.store,
            selection.rows,
            image_size=image_size,
            batch_size=settings.batch_size or inference_batch_size(image_size, ranks.device),
            zoom=selection.zoom,
            loader=loader,
            device=ranks.device,
            workers=settings.workers,
        )

    prefetcher = ranks.following_main(make_prefetcher, str(settings.loader), lambda made: made.decoder.name)
    batches = prefetcher.once(selection.rows, ranks.rank, ranks.count)
    with closing(Progress("Scored", "images")) as progress:
        return probabilities(task, batches, selection.rows, ranks, progress)


def _add_other_readings(account: Account, outcomes: Outcomes, is_scored: Mask, is_known_person: Mask) -> None:
    """The headline scores with the seen photos, and without the seen people, where that makes a difference."""
    if not is_scored.all():
        account.with_seen = headline(outcomes)
    is_stranger = is_scored & ~is_known_person
    if 0 < is_stranger.sum() < is_scored.sum():
        account.without_seen_identities = headline(outcomes.only(is_stranger))


def _write_predictions(out: Path, faces: FaceSet, rows: Rows, outcomes: Outcomes, on_conflict: OnConflict) -> None:
    classes = outcomes.classes
    header = [*OUR_COLUMNS, *(f"p_{name}" for name in classes)]
    further = ["identity", *outcomes.groups] if faces.has_identities else list(outcomes.groups)
    further = [name for name in further if name not in header]

    def lines() -> Iterator[list[object]]:
        assert outcomes.probabilities is not None
        records = (
            record for table in faces.index.records(["key", "source", *further], rows) for record in table.to_pylist()
        )
        columns = outcomes.truth.tolist(), outcomes.predicted.tolist(), outcomes.probabilities
        for record, truth, predicted, outputs in zip(records, *columns, strict=True):
            rounded = [round(value, DIGITS) for value in outputs.tolist()]
            yield [
                record["key"],
                record["source"],
                classes[truth],
                classes[predicted],
                *rounded,
                *map(record.get, further),
            ]

    evaluations.write_predictions(out, [*header, *further], lines(), on_conflict)
