"""What some scores come to, in plain sentences: how good the model is, whom it fails, and what limits that finding.

A sentence claims a gap only if its interval leaves out zero.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dist_train.scores.formatting import (
    LEARNED_NOTHING,
    NO_BETTER_THAN_CONSTANT,
    cell_score,
    counted,
    group_name,
    in_points,
    show,
    show_metric,
)
from dist_train.scores.metrics import METRICS
from dist_train.scores.overview import FEW_LABELS, MOST_NAMED, commonest_share, lone_titles, means
from dist_train.scores.types import Breakdown, Estimate, Gap, Measures, Scores, WorstCell

FEW_IMAGES = 30  # A score of fewer says little.
MOST_GAPS = 3  # Of several labels.
MANY_COMPARISONS = 1.5  # An interval that is this much wider holds for about fifteen comparisons at once.


def summary(scores: Scores) -> list[str]:
    """The few sentences with which a report, a card and the terminal open."""
    if not scores.labels:
        return [_against_guessing(scores), *_whom_it_fails(scores), _limits([scores])]
    labels = list(scores.labels.values())
    how_good = list(map(_against_guessing, labels)) if len(labels) <= FEW_LABELS else [_on_average(scores)]
    not_scored = [f"{name} was not scored. {reason}" for name, reason in scores.labels_not_scored.items()]
    return [*how_good, *_whom_they_fail(labels), _limits(labels), *not_scored]


def _subject(scores: Scores) -> str:
    """A table of predictions may have no better name for its truth than `label`."""
    return "the class" if scores.label == "label" and scores.mae is None else scores.label


def _against_guessing(scores: Scores) -> str:
    if scores.mae is not None:
        text = (
            f"The model's {_subject(scores)} is off by {show_metric(scores, 'mae')} on average. Always answering "
            f"{scores.constant_guess:g} would be off by {show_metric(scores, 'constant_mae').value}."
        )
    else:
        commonest = max(scores.per_class, key=lambda name: scores.per_class[name].n)
        text = (
            f"The model gets {_subject(scores)} right for {show_metric(scores, 'accuracy')} of the images. Always "
            f"answering “{commonest}” would get {commonest_share(scores):.1%}."
        )
    if scores.beats_guessing is False:
        text += f" {LEARNED_NOTHING if scores.mae is None else NO_BETTER_THAN_CONSTANT}"
    return text


def _on_average(scores: Scores) -> str:
    text = f"The model predicts {len(scores.labels)} labels."
    if shown := means(scores):
        text += (
            f" On average it gets a class right for {shown['mean accuracy']} of the images. Always answering the "
            f"commonest would get {shown['always answering the commonest class']}."
        )
    guessed = [name for name, own in scores.labels.items() if own.beats_guessing is False]
    return f"{text} It is not clearly better than guessing at {_named(guessed)}." if guessed else text


def _named(names: Sequence[str], last_link: str = "and") -> str:
    if len(names) > MOST_NAMED:
        names = [*names[:MOST_NAMED], f"{len(names) - MOST_NAMED} more"]
    return f" {last_link} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _images_of(scores: Scores, class_name: str) -> str:
    return f"class {class_name}" if _subject(scores) != scores.label else f"{scores.label} = {class_name}"


def _does(scores: Measures) -> str:
    """Such as `is right for 28.4% (22.0% to 35.5%) of 180 images`."""
    shown, images = show_metric(scores, scores.main_metric), counted(scores.n, "image")
    return f"is right for {shown} of {images}" if scores.mae is None else f"is off by {shown} on {images}"


def _badness(scores: Measures) -> float:
    """The better end of the main score's interval, such that higher is worse."""
    found = scores.estimate(scores.main_metric)
    if not found:
        return float("-inf")
    low, high = found.interval or (found.value, found.value)
    return -high if scores.mae is None else low


def _weakest_class(scores: Scores) -> str:
    return max(scores.per_class, key=lambda name: _badness(scores.per_class[name]))


def _where_weakest(scores: Scores) -> str:
    name = _weakest_class(scores)
    return f"It is weakest on {_images_of(scores, name)}, where it {_does(scores.per_class[name])}."


class _ShownGap(NamedTuple):
    """A gap whose interval leaves out zero."""

    least: float  # The lower end of its interval.
    is_sure: bool  # Whether it would still be shown, once all the audit's comparisons are allowed for.
    sentence: str


def _shown_gap(scores: Scores) -> _ShownGap | None:
    """The surest gap within a class. Failing that, one that is spread over the classes, or lies in false positives."""
    if scores.surest_gap and scores.surest_gap.interval[0] > 0:
        return _ShownGap(scores.surest_gap.interval[0], True, _within_class(scores, scores.surest_gap))
    found = [
        _ShownGap(low, gap - MANY_COMPARISONS * (gap - low) > 0, sentence)
        for title, breakdown in scores.by.items()
        for gap, low, sentence in _other_gaps(scores, title, breakdown)
        if low > 0
    ]
    return max(found, key=lambda shown: shown.is_sure, default=None)


def _other_gaps(scores: Scores, title: str, breakdown: Breakdown) -> Iterator[tuple[float, float, str]]:
    """Each gap's size, the lower end of its interval and its sentence, the plainest first."""
    if gap := breakdown.worst_standardised_gap:
        word = "classes" if scores.mae is None else "true values"
        size = _describe_gap(title, gap, scores.main_metric)
        yield gap.gap, gap.interval[0], f"For {_subject(scores)}, at one mix of {word}, the gap is {size}."
    if (gap := breakdown.worst_class_gap) and gap.by:
        yield gap.gap, gap.interval[0], _within_class(scores, gap)
    if (odds := breakdown.estimate("equalised_odds_gap")) and odds.interval:
        subject = f"For {_subject(scores)}, how often a class is missed or wrongly predicted"
        yield odds.value, odds.interval[0], f"{subject} differs between the groups of {title} by {in_points(odds)}."


def _within_class(scores: Scores, gap: Gap) -> str:
    assert gap.by and gap.class_name is not None
    worst, best = (scores.by[gap.by].groups[name].per_class[gap.class_name] for name in (gap.worst, gap.best))
    return (
        f"For {_images_of(scores, gap.class_name)}, it {_does(worst)} where {group_name(gap.by, gap.worst)}, against "
        f"{show_metric(best, best.main_metric).value} where {group_name(gap.by, gap.best)}."
    )


def _verdict(*, is_sure: bool) -> str:
    if is_sure:
        return "It fails some groups more than others"
    return "It may fail some groups more than others, though among so many comparisons this could be chance"


def _on_cell(scores: Scores, cell: WorstCell) -> str:
    images = counted(cell.n, "image")
    verdict = f"off by {cell_score(cell)} on" if cell.accuracy is None else f"right for {cell_score(cell)} of"
    return f"{_images_of(scores, cell.class_name)} where {group_name(cell.by, cell.group)}, {verdict} {images}"


class WeakSpot(NamedTuple):
    """The images on which a model most surely does badly."""

    metric: str
    badness: float  # Comparable only for one metric.
    text: str


def weakest_spot(scores: Scores) -> WeakSpot | None:
    """A cell of class × group, or a class if no groups were compared. Of several labels, the first is taken."""
    if cell := scores.surest_worst_group:
        low, high = cell.interval
        return WeakSpot(scores.main_metric, -high if scores.mae is None else low, f"for {_on_cell(scores, cell)}")
    if len(scores.per_class) < 2:
        return None
    name = _weakest_class(scores)
    own = scores.per_class[name]
    return WeakSpot(scores.main_metric, _badness(own), f"for {_images_of(scores, name)}, it {_does(own)}")


def _no_gap(labels: Sequence[Scores]) -> str:
    """That no gap is shown does not show that there is none."""
    parts = [(title, own.by[title]) for own in labels for title in lone_titles(own)]
    compared = [(title, part) for title, part in parts if len(part.groups) > 1]
    if not compared:
        advice = "the data has under two groups" if parts else "`evaluate --by` compares them"
        return f"No groups of people were compared, so it may fail some unnoticed; {advice}."
    titles = list(dict.fromkeys(title for title, _ in compared))
    text = f"No gap between the groups of {_named(titles, 'or')} is shown beyond chance"
    class_count = sum(own.n > 0 for own in labels[0].per_class.values())
    has_every_cell = all(len(group.per_class) == class_count for _, part in compared for group in part.groups.values())
    highs = [part.equalised_odds_gap_interval[1] for _, part in compared if part.equalised_odds_gap_interval]
    if len(labels) > 1 or not has_every_cell or len(highs) < len(compared):
        return f"{text}, which does not prove that there is none."
    return f"{text}, though one of up to {math.ceil(100 * max(highs))} points within a class is possible."


def _whom_it_fails(scores: Scores) -> Iterator[str]:
    shown, gap, cell = _shown_gap(scores), scores.surest_gap, scores.surest_worst_group
    if shown:
        yield f"{_verdict(is_sure=shown.is_sure)}. {shown.sentence}"
    if gap and gap.interval[0] > 0 and cell:
        if (cell.by, cell.group, cell.class_name) != (gap.by, gap.worst, gap.class_name):
            yield f"It most surely does badly on {_on_cell(scores, cell)}."
    elif len(scores.per_class) > 1:
        yield _where_weakest(scores)
    if not shown:
        yield _no_gap([scores])


def _whom_they_fail(labels: Sequence[Scores]) -> Iterator[str]:
    shown = [(own, gap) for own in labels if (gap := _shown_gap(own))]
    gaps = [(own, gap) for own, gap in shown if gap.is_sure] or shown
    gaps.sort(key=lambda pair: (pair[0].mae is None, -pair[1].least))  # Any number comes first.
    if gaps:
        extent = f", at {len(gaps)} of the labels" if len(gaps) > MOST_GAPS else ""
        widest = " ".join(gap.sentence for _, gap in gaps[:MOST_GAPS])
        yield f"{_verdict(is_sure=gaps[0][1].is_sure)}{extent}. {widest}"
    for own in labels:
        if own.mae is not None and len(own.per_class) > 1 and len(labels) <= FEW_LABELS:
            yield _where_weakest(own)
    of_classes = [(own, _weakest_class(own)) for own in labels if own.mae is None]
    if of_classes:
        own, name = max(of_classes, key=lambda pair: _badness(pair[0].per_class[pair[1]]))
        yield f"Its weakest class is {_images_of(own, name)}, where it {_does(own.per_class[name])}."
    if not gaps:
        yield _no_gap(labels)


def _limits(labels: Sequence[Scores]) -> str:
    scores = max(labels, key=lambda own: own.n)
    people_recur = scores.has_identities is not False and (scores.identities or scores.n) < scores.n
    people = f" of {scores.identities:,} people" if people_recur else ""
    left_out = sum(scores.not_scored.values())
    text = f"This rests on {counted(scores.n, 'image')}{people} in {scores.split}"
    text += f"; {left_out:,} more could not be scored." if left_out else "."
    if scores.identity_overlap and scores.identity_overlap.images:
        text += " The model has seen some of those people, which may flatter it."
    elif scores.overlap_checked is False:
        text += " Whether the model has seen some of them could not be fully checked."
    cell = scores.worst_group
    if len(labels) == 1 and cell and cell.n < FEW_IMAGES and cell != scores.surest_worst_group:
        text += f" Some groups are too small to judge: the lowest score is on {_on_cell(scores, cell)}."
    return f"{text} Brackets hold 95% intervals, which do not cover another training run or another dataset."


def gaps(title: str, breakdown: Breakdown) -> Iterator[str]:
    """For one part of an audit: a sentence for each gap that is shown, and for what limits the comparison."""
    metric = next((group.main_metric for group in breakdown.groups.values()), "accuracy")
    word = "class" if metric == "accuracy" else "band of true values"
    name = METRICS[metric].title
    found = {
        f"The widest gap within a {word}": breakdown.worst_class_gap,
        f"With the same share of each {word} in every group, the gap": breakdown.worst_standardised_gap,
    }
    shown = {subject: gap for subject, gap in found.items() if gap and gap.interval[0]}
    for subject, gap in shown.items():
        yield f"{subject} is {_describe_gap(title, gap, metric)}."
    if not shown and breakdown.worst_gap:  # Beside those, it would only confuse: it may point the other way.
        yield f"No gap in {name} within a {word} is shown beyond chance."
        if breakdown.worst_gap.interval[0]:
            subject = f"The groups' shares of each {word} may explain why, over all images, the gap"
            yield f"{subject} is {_describe_gap(title, breakdown.worst_gap, metric)}."
    yield from _on_parity(breakdown)
    if breakdown.worst_standardised_gap and breakdown.classes_left_out:
        yield f"The standardised {name} leaves out {_named(breakdown.classes_left_out)}, which some groups lack."
    lacking = sum(not group.estimate(f"standardised_{metric}") for group in breakdown.groups.values())
    if lacking and breakdown.worst_standardised_gap:
        yield f"The standardised {name} is not known for {lacking:,} of the groups, which lack a {word}."
    if breakdown.unknown:
        yield f"{counted(breakdown.unknown, 'image')} fall into none of these groups, for lack of a label."


def _describe_gap(title: str, gap: Gap, metric: str) -> str:
    estimate = Estimate(gap.gap, gap.interval)
    size = in_points(estimate) if metric == "accuracy" else f"{show(estimate, METRICS[metric].number_format)} in MAE"
    place = "in the class" if metric == "accuracy" else "at"
    within = "" if gap.class_name is None else f", {place} {gap.class_name}"
    return f"{size}{within}: worst where {group_name(title, gap.worst)}, and best where {group_name(title, gap.best)}"


def _on_parity(breakdown: Breakdown) -> Iterator[str]:
    of_class = f" for the class {breakdown.positive_class}" if breakdown.positive_class else ""
    for criterion, title in {"equalised_odds": "equalised-odds", "demographic_parity": "demographic-parity"}.items():
        gap, ratio = (breakdown.estimate(f"{criterion}_{kind}") for kind in ("gap", "ratio"))
        if gap and gap.interval:
            text = f"The {title} gap is {in_points(gap)}{'' if gap.interval[0] else ', which chance could explain'}"
            yield f"{text}, and its ratio{of_class} is {show(ratio, '.2f')}." if ratio else f"{text}."
