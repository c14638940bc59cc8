"""Running a model on the rows that it may be scored on, and scoring it."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from dist_train.config.commands import EvaluateSettings
from dist_train.data.faces import FaceSet
from dist_train.data.prefetch import Prefetcher
from dist_train.evaluation.overlap import Overlap, account_for, find_overlap
from dist_train.evaluation.selection import Mask, NothingToScore, Selection, Truth, select
from dist_train.models.metadata import ModelMetadata
from dist_train.models.store import StoredModel
from dist_train.runs import evaluations
from dist_train.runtime.hardware import inference_batch_size
from dist_train.runtime.ranks import Ranks
from dist_train.scores.assess import assess, assess_together, mean_over_labels
from dist_train.scores.metrics import headline
from dist_train.scores.outcomes import Column, Outcomes
from dist_train.scores.types import Account, Scores
from dist_train.tasks.groups import groups_of, is_measured
from dist_train.tasks.inference import computed_for
from dist_train.tasks.target import Cells, Outputs, split_outputs
from dist_train.tasks.task import Task
from shards.common.owned import OnConflict
from shards.common.progress import Progress
from shards.groups import Ints


def score_model(
    run: Path, faces: FaceSet, settings: EvaluateSettings, ranks: Ranks, on_conflict: OnConflict = OnConflict.REFUSE
) -> Scores:
    """Score the run's model on `faces`, on all ranks together. With an --out, write the scores and the predictions."""
    out = Path(settings.out) if settings.out else None
    model = _same_model_everywhere(run, ranks)
    selection = ranks.main_first(lambda: select(model, faces, settings))
    groups = ranks.main_first(lambda: groups_of(faces, settings.by, selection.rows))
    overlap = ranks.on_main(lambda: find_overlap(model, selection, faces))
    may_be_scored = ~overlap.is_seen | settings.include_seen
    accounts, left_out = ranks.on_main(lambda: _accounts(model.metadata, faces, selection, overlap, may_be_scored))

    is_predicted = may_be_scored | selection.is_own_test  # Papers report the whole of a dataset's test split.
    predicted = selection.only(is_predicted)
    is_scored, is_known_person = may_be_scored[is_predicted], overlap.is_known_person[is_predicted]
    groups = {name: column.only(is_predicted) for name, column in groups.items()}
    if out:
        ranks.on_main(lambda: out.mkdir(parents=True, exist_ok=True))
    task = Task.load(model, ranks.device)
    outputs = predict_rows(task, model.metadata.preprocessing.image_size, faces, predicted, settings, ranks)
    by_head = split_outputs(task.targets, outputs)

    def score_and_write() -> Scores:
        truths = [truth for truth in predicted.truths if truth.head in accounts]
        labels = {}
        with_seen = []
        for truth in truths:
            outcomes = outcomes_of(truth, by_head[truth.head], predicted.identities, groups)
            with_seen.append(outcomes)
            account = accounts[truth.head]
            _add_other_readings(account, outcomes, is_scored[truth.is_known], is_known_person[truth.is_known])
            labels[truth.target.name] = outcomes.only(is_scored[truth.is_known]), account
        if selection.is_of_several:
            scores = assess_together(labels, left_out, settings.thresholds)
            _add_mean_with_seen(scores, with_seen)
        else:
            scores = assess(*labels.popitem()[1], settings.thresholds)
        if out:
            shown = replace(predicted, truths=truths).only(is_scored)
            shown_groups = {name: column.only(is_scored) for name, column in groups.items()}
            _write_predictions(
                out, faces, shown, [of_head[is_scored] for of_head in by_head], shown_groups, on_conflict
            )
            evaluations.write_scores(out, scores, on_conflict)
        return scores

    return ranks.on_main(score_and_write)


def _accounts(
    metadata: ModelMetadata, faces: FaceSet, selection: Selection, overlap: Overlap, may_be_scored: Mask
) -> tuple[dict[int, Account], dict[str, str]]:
    """The account of each head that has images to score, and the reason for each label that has none."""
    accounts: dict[int, Account] = {}
    left_out = dict(selection.labels_left_out)
    for truth in selection.truths:
        try:
            account = account_for(selection, truth, overlap, may_be_scored)
        except NothingToScore as reason:
            if not accounts and truth is selection.truths[-1]:
                raise
            left_out[truth.target.name] = str(reason)
            continue
        account.has_identities = faces.has_identities
        account.data_fingerprint = faces.fingerprint
        account.model_step = metadata.step
        accounts[truth.head] = account
    return accounts, left_out


def outcomes_of(truth: Truth, outputs: Outputs, identities: Ints, groups: dict[str, Column]) -> Outcomes:
    """Those of the selected rows that have this truth. `outputs` are its head's."""
    is_known = truth.is_known
    groups = {name: column.only(is_known) for name, column in groups.items()}
    return truth.target.outcomes(truth.values[is_known], outputs[is_known], identities[is_known], groups)


def _same_model_everywhere(run: Path, ranks: Ranks) -> StoredModel:
    """A live run may put a better model in place just as the ranks read it."""
    while True:
        model = ranks.main_first(lambda: StoredModel.open(run))
        if len(set(ranks.gather(model.metadata.step))) == 1:
            return model


def predict_rows(
    task: Task, image_size: int, faces: FaceSet, selection: Selection, settings: EvaluateSettings, ranks: Ranks
) -> Outputs:
    """The model's outputs for the selected rows, computed by all ranks together."""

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
        width = sum(target.output_width for target in task.targets)
        return computed_for(selection.rows, batches, task.outputs, [width], ranks, progress)


def _add_other_readings(account: Account, outcomes: Outcomes, is_scored: Mask, is_known_person: Mask) -> None:
    """The headline scores with the seen photos, and without the seen people, where that makes a difference."""
    if not is_scored.all():
        account.with_seen = headline(outcomes)
    is_stranger = is_scored & ~is_known_person
    if 0 < is_stranger.sum() < is_scored.sum():
        account.without_seen_identities = headline(outcomes.only(is_stranger))


def _add_mean_with_seen(scores: Scores, with_seen: Sequence[Outcomes]) -> None:
    if scores.mean_accuracy is not None and any(own.with_seen for own in scores.labels.values()):
        mean = mean_over_labels([outcomes for outcomes in with_seen if not outcomes.amounts], balanced=False)
        scores.mean_accuracy_with_seen, scores.mean_accuracy_with_seen_interval = mean


def _write_predictions(
    out: Path,
    faces: FaceSet,
    selection: Selection,
    by_head: Sequence[Outputs],
    groups: dict[str, Column],
    on_conflict: OnConflict,
) -> None:
    named = selection.is_of_several
    header = ["key", "source"]
    for truth in selection.truths:
        header += [f"label_{truth.target.name}" if named else "label", *truth.target.header(named=named)]
    further = [name for name in (["identity", *groups] if faces.has_identities else groups) if name not in header]
    measured = {name: groups[name] for name in further if is_measured(faces, name)}
    stored = [name for name in further if name not in measured]

    def lines() -> Iterator[Cells]:
        start = 0
        for table in faces.index.records(["key", "source", *stored], selection.rows):
            part = slice(start, start + len(table))
            start = part.stop
            records = table.to_pylist()
            for name, (names, codes) in measured.items():
                for record, code in zip(records, codes[part].tolist(), strict=True):
                    record[name] = names[code] if code >= 0 else None
            rows = [[record["key"], record["source"]] for record in records]
            for truth in selection.truths:
                columns = truth.target.shown(truth.values[part]), truth.target.cells(by_head[truth.head][part])
                for row, true_value, cells in zip(rows, *columns, strict=True):
                    row += [true_value, *cells]
            for row, record in zip(rows, records, strict=True):
                yield [*row, *map(record.get, further)]

    evaluations.write_predictions(out, [*header, *further], lines(), on_conflict)
