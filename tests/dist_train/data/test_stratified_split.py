import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dist_train.data.splitting.stratified import stratified_group_split
from shards.datasets.adience import AGES
from tests.support import listed


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 4)), min_size=1, max_size=300), st.floats(0.01, 0.5))
def test_groups_stay_whole_every_class_stays_in_training_and_row_order_has_no_say(rows, fraction):
    groups, codes = np.array(rows).T
    held = stratified_group_split(groups, codes, fraction, "validation")
    assert not set(groups[held]) & set(groups[~held])
    assert set(codes[~held]) == set(codes)
    held_in_reverse = stratified_group_split(groups[::-1], codes[::-1], fraction, "validation")
    assert (held_in_reverse[::-1] == held).all()


def test_a_class_of_two_identities_gives_up_one_and_a_class_of_one_gives_up_none():
    groups = np.concatenate([np.arange(1000), np.repeat([2000, 2001, 3000], 50)])
    codes = np.repeat([0, 1, 2], [1000, 100, 50])
    held = stratified_group_split(groups, codes, 0.1, "validation")
    held_by_class = np.bincount(codes[held], minlength=3)
    assert held_by_class.tolist() == [100, 50, 0]


def test_adiences_albums_which_span_age_groups_are_split_near_to_a_tenth_of_each(shared):
    entries = [entry for entry in listed("adience", labels=[shared / "adience"]) if "age_group" in entry.labels]
    _, groups = np.unique([entry.identity for entry in entries], return_inverse=True)
    codes = np.array([AGES.index(entry.labels["age_group"]) for entry in entries])
    held = stratified_group_split(groups, codes, 0.1, "validation")
    held_shares = np.bincount(codes[held]) / np.bincount(codes)
    np.testing.assert_allclose(held_shares, 0.1, atol=0.025)
