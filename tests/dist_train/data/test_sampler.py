import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_train.config.sections import SplitSettings
from dist_train.config.sizing import affordable_images, batch_size_for, epochs_for, rate_for
from dist_train.data.faces import FaceSet
from dist_train.data.index import FaceIndex
from dist_train.data.labels import LabelColumn, Labels
from dist_train.data.randomness import hashes
from dist_train.data.sampling.dealing import positions_of_rank
from dist_train.data.sampling.quotas import Quotas
from dist_train.data.sampling.sampler import Sampler
from dist_train.data.sampling.stream import ShuffledRows
from dist_train.data.splitting.splits import Splits
from dist_train.training.validation import sample_of
from tests.support import index_only

VMER_IMAGES = [242_783, 187_893, 2_507_837, 202_205]
VMER_PEOPLE = [712, 533, 6_855, 530]


def stream_of(rows, starts, *how):
    parts = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    return ShuffledRows(np.array(list(map(len, parts))), parts.__getitem__, *how)


@pytest.fixture(scope="module")
def vmer(tmp_path_factory):
    random = np.random.default_rng(0)
    codes = np.repeat(np.arange(4), VMER_IMAGES)
    people = [
        10_000 * code + random.choice(count, images, p=random.dirichlet(np.full(count, 12.0)))
        for code, (count, images) in enumerate(zip(VMER_PEOPLE, VMER_IMAGES, strict=True))
    ]
    folder = tmp_path_factory.mktemp("vmer")
    index_only(folder, codes, np.concatenate(people), list("abcd"))
    faces = FaceSet.at(folder)
    return faces.index, faces.labels([]).strata, Splits(faces, faces.labels([]), SplitSettings())


@pytest.mark.parametrize(("sampling", "quotas"), [("prior", [5, 4, 51, 4]), ("balanced", [16] * 4)])
def test_quotas_on_vmers_real_counts(vmer, sampling, quotas):
    index, label, splits = vmer
    sampler = Sampler(index, label, splits.train, sampling, 64, 0, 16)
    epoch = sampler.steps_per_epoch
    for step in [*range(50), epoch - 1, epoch, 19 * epoch + 7]:
        assert label.counts(sampler.batch(step)).tolist() == quotas
    counts = label.counts(splits.train)
    assert epoch == (counts.sum() if sampling == "prior" else 4 * counts.min()) // 64


def test_vmers_validation_is_a_tenth_of_each_class_in_whole_identities(vmer):
    index, label, splits = vmer
    people = index.data.index(["leak_group"])["leak_group"].to_numpy()
    assert not set(np.unique(people[splits.train])) & set(np.unique(people[splits.holdout]))
    assert len(splits.train) + len(splits.holdout) == sum(VMER_IMAGES)
    np.testing.assert_allclose(label.counts(splits.holdout) / VMER_IMAGES, 0.1, atol=0.002)


def test_shuffled_batches_mix_the_classes_although_shards_do_not(vmer):
    index, label, splits = vmer
    sampler = Sampler(index, label, splits.train, "shuffle", 64, 0, 16)
    for start in range(0, sampler.steps_per_epoch, 5000):
        counts = np.array([label.counts(sampler.batch(step)) for step in range(start, start + 100)])
        np.testing.assert_allclose(counts.mean(axis=0) / 64, np.array(VMER_IMAGES) / sum(VMER_IMAGES), atol=0.02)
        assert counts[:, 2].std() > 2


def test_a_stretch_of_steps_touches_few_shards(vmer):
    index, label, splits = vmer
    sampler = Sampler(index, label, splits.train, "prior", 64, 0, 16)
    rows = np.concatenate([sampler.batch(step) for step in range(500)])
    assert len(np.unique(index.locate(rows[label.codes[rows] == 2])[0])) <= 17


def test_the_order_is_pinned_since_stored_runs_resume_by_it():
    assert hashes(0, [0, 1]).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]  # SplitMix64's reference outputs.
    stream = stream_of(np.arange(12), np.array([0, 4, 8, 12]), np.zeros(3, int), 2, 7)
    assert np.concatenate(stream.take(0, 12)).tolist() == [8, 9, 5, 10, 11, 4, 2, 0, 6, 1, 3, 7]


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=20), st.integers(1, 300), st.integers(0, 10**7))
def test_quotas_fill_the_batch_and_stay_near_each_share(weights, batch, start):
    quotas = Quotas(weights, batch)
    steps = np.diff([quotas.before(step) for step in range(start, start + 30)], axis=0)
    share = batch * np.array(weights) / sum(weights)
    assert (steps.sum(axis=1) == batch).all() and (steps >= 0).all()
    if quotas.carries:
        assert np.abs(quotas.before(start) - start * share).max() <= 3
    else:
        assert (steps == steps[0]).all() and (np.abs(steps[0] - share) <= np.minimum(1, 0.1 * share) + 1e-9).all()


def test_a_rare_class_gets_its_share_by_carrying():
    assert Quotas([995, 5], 64).before(1000).tolist() == [63_680, 320]


@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2)), min_size=1, max_size=12).filter(lambda s: s[0][0]),
    st.integers(1, 5),
    st.integers(0, 99),
    st.integers(1, 50),
)
def test_a_stream_holds_each_row_once_a_cycle_however_it_is_read(shards, window, seed, size):
    lengths, strata = np.array(shards).T
    rows, starts = 2 * np.arange(lengths.sum()), 2 * np.append(0, np.cumsum(lengths))
    whole = np.concatenate(stream_of(rows, starts, strata, window, seed).take(0, 3 * len(rows)))
    assert (np.sort(whole.reshape(3, -1)) == rows).all()
    again = stream_of(rows, starts, strata, window, seed)
    for position in reversed(range(0, len(whole) - size, size)):
        assert (np.concatenate(again.take(position, size)) == whole[position : position + size]).all()


def test_class_streams_run_on_across_epochs_and_change_with_cycle_and_seed(tmp_path):
    index = FaceIndex(index_only(tmp_path, [0] * 400 + [1] * 40, np.arange(440), ["big", "small"], 50))

    def drawn(seed):
        sampler = Sampler(index, Labels([LabelColumn(index)]).strata, np.arange(440), "balanced", 8, seed, 2)
        assert sampler.steps_per_epoch == 10
        return np.array([sampler.batch(step) for step in range(200)])[:, :4].reshape(2, 400)

    first, second = drawn(0)
    assert sorted(first) == sorted(second) == list(range(400))
    assert (first != second).mean() > 0.9 and (first != drawn(1)[0]).mean() > 0.9


@given(st.integers(1, 16), st.integers(0, 100), st.integers(0, 10**9))
def test_the_ranks_share_out_each_batch_and_their_shares_keep_their_size(ranks, more, step):
    batch = ranks + more
    shares = [positions_of_rank(step, batch, rank, ranks) for rank in range(ranks)]
    assert sorted(np.concatenate(shares)) == list(range(batch))
    assert [len(share) for share in shares] == [len(range(rank, batch, ranks)) for rank in range(ranks)]


@pytest.mark.parametrize(("batch", "ranks"), [(64, 8), (32, 4), (64, 16)])
def test_on_vmer_every_rank_sees_every_class_in_its_share_within_one_round(vmer, batch, ranks):
    index, label, splits = vmer
    sampler = Sampler(index, label, splits.train, "prior", batch, 0, 16)
    steps = range(5 * ranks, 6 * ranks)
    whole = sum(label.counts(sampler.batch(step)) for step in steps)
    for rank in range(ranks):
        seen = sum(label.counts(sampler.batch(step)[positions_of_rank(step, batch, rank, ranks)]) for step in steps)
        assert seen.all() and np.abs(seen - whole / ranks).max() <= (2 if sampler.quotas.carries else 0)


@pytest.mark.parametrize(("batch", "ranks", "every"), [(64, 8, 8), (64, 3, 1), (10, 4, 4)])
def test_a_class_of_one_sample_that_comes_at_regular_steps_reaches_every_rank(batch, ranks, every):
    for place in (0, batch - 1):
        for rank in range(ranks):
            seen = [place in positions_of_rank(step, batch, rank, ranks) for step in range(0, 800 * every, every)]
            assert np.mean(seen) == pytest.approx(len(range(rank, batch, ranks)) / batch, abs=0.06)


def test_auto_suits_a_laptops_photos_and_gives_eight_gpus_128_each_on_vmer(vmer):
    batches = [batch_size_for(rows) for rows in (1, 1_620, 5_400, 36_000, len(vmer[2].train), 10**9)]
    assert batches == [32, 32, 32, 64, 1024, 4096]
    assert [epochs_for(rows) for rows in (1, 5_400, 11_800, 36_000, len(vmer[2].train))] == [6, 6, 5, 3, 2]
    assert rate_for(8) == rate_for(32) == 0.003 < rate_for(128) < rate_for(1024) < 0.01


@pytest.mark.parametrize("sampling", ["prior", "balanced"])
def test_vmer_is_validated_on_a_thirtieth_of_an_epoch_from_nearly_all_its_held_out_people(vmer, sampling):
    index, label, splits = vmer
    epoch = 1024 * Sampler(index, label, splits.train, sampling, 1024, 0, 16).steps_per_epoch
    rows = sample_of(label, splits.holdout, affordable_images(epoch))
    assert len(np.unique(rows)) == epoch // 30 and np.isin(rows, splits.holdout).all()
    assert label.counts(rows).min() >= min(label.counts(splits.holdout).min(), len(rows) // 4)
    people = index.data.index(["leak_group"])["leak_group"].to_numpy()
    assert len(np.unique(people[rows])) > 0.98 * len(np.unique(people[splits.holdout]))
