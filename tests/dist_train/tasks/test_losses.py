"""The heads' loss against one written head by head, the scale of a number, and calibration."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from dist_train.config.sections import LossSettings
from dist_train.models.metadata import Head
from dist_train.tasks import scales
from dist_train.tasks.calibration import calibrate
from dist_train.tasks.losses import loss_for
from shards.labels.bands import Bands

YEARS = scales.scale_for(np.arange(1, 91, dtype=np.float32))
AGE = Head(name="age", scale=YEARS)
GROUP = Head(name="age_group", classes=["20-29", "0-9", "30-39", "10-19"])


def test_several_heads_lose_what_each_would_alone_on_the_rows_that_have_it():
    heads = [Head(name="a", classes=list("xyz")), AGE, Head(name="b", classes=list("xy"))]
    torch.manual_seed(0)
    logits = torch.randn(4, 5 + YEARS.count, requires_grad=True)
    truth = torch.tensor([[0, 30, np.nan], [2, np.nan, np.nan], [np.nan, 1, np.nan], [1, 55.5, np.nan]])
    weights = ~truth.isnan() / torch.tensor([3, 3, 1])
    loss = loss_for(heads, LossSettings(label_smoothing=0.1))(logits, truth, weights)

    of_classes = functional.cross_entropy(logits[[0, 1, 3], :3], torch.tensor([0, 2, 1]), label_smoothing=0.1)
    years = YEARS.start + torch.arange(YEARS.count)
    bells = torch.distributions.Normal(torch.tensor([[30], [1], [55.5]]), 2).log_prob(years).softmax(dim=1)
    of_years = functional.cross_entropy(logits[[0, 2, 3], 3:-2], bells)
    torch.testing.assert_close(loss, (of_classes + of_years) / 3)
    loss.backward()
    assert logits.grad.isfinite().all() and not logits.grad[:, -2:].any() and not logits.grad[2, :3].any()


def test_a_near_miss_costs_less_than_a_far_one_unless_the_order_is_turned_off():
    def losses(**settings):
        loss = loss_for([GROUP], LossSettings(**settings))
        return [float(loss(5 * guess[None], torch.tensor([[1.0]]), torch.ones(1, 1))) for guess in torch.eye(4)]

    two_off, right, three_off, one_off = losses()
    assert right < one_off < two_off <= three_off
    two_off, _, three_off, one_off = losses(order_spread=0)
    assert one_off == pytest.approx(two_off) == pytest.approx(three_off)


@given(st.floats(-1e4, 1e4), st.floats(0.05, 1e4), st.booleans(), st.integers(0, 99))
def test_any_number_is_read_back_from_the_target_that_it_is_trained_towards(start, span, is_whole, seed):
    values = start + max(span, abs(start) / 100, 3 * is_whole) * np.random.default_rng(seed).random(200)
    values = (values.round() if is_whole else values).astype(np.float32)
    scale = scales.scale_for(values)
    assert scale.count <= 215
    targets = loss_for([Head(name="x", scale=scale)], LossSettings()).targets(torch.from_numpy(values)[:, None])
    median, low, high = scales.summaries(targets[:, 0], scale, 0.05).numpy().T
    assert np.abs(median - values).max() <= 0.1 * scale.step + 0.5 * (is_whole and scale.step > 1)
    assert ((low <= values) & (values <= high)).all()
    bands = Bands.of(values)
    assert len(set(bands.names)) == len(bands.names) <= 13 and bands.codes(values).min() >= 0


@pytest.mark.parametrize("strays", [[999], [999] * 8 + [-999] * 3])
def test_an_age_of_999_does_not_stretch_the_scale_or_the_bands(strays):
    years = np.array([*range(1, 91), *strays], np.float32)
    assert scales.scale_for(years) == YEARS
    assert Bands.of(years).names[-2:] == ["80-89", "90+"]


@pytest.mark.parametrize("years", [[*range(5)] * 50 + [*range(70, 90)], [21, 22, 23] * 300 + [*range(24, 80, 3)]])
def test_a_second_cluster_and_a_long_tail_are_real_values(years):
    scale = scales.scale_for(np.array(years, np.float32))
    assert (scale.lowest, scale.highest) == (min(years), max(years))


@pytest.mark.parametrize("temperature", [0.5, 2.5])
def test_the_temperature_that_spoiled_some_logits_is_found(temperature):
    torch.manual_seed(0)
    logits = 2 * torch.randn(5000, 1, 4)
    truth = torch.distributions.Categorical(logits=logits[:, 0]).sample().float().numpy()
    found = calibrate(GROUP, temperature * logits, truth, np.ones(5000))
    assert found.temperature == pytest.approx(temperature, rel=0.06) and found.images == 5000


def test_a_few_right_answers_do_not_make_a_model_certain():
    assert calibrate(GROUP, 3 * torch.eye(4)[:, None], np.arange(4, dtype=np.float32), np.ones(4)).temperature > 0.5


@pytest.mark.parametrize("claimed_spread", [2, 12])
def test_ranges_hold_nine_in_ten_of_new_rows_however_sure_the_model_was(claimed_spread):
    random = np.random.default_rng(0)
    truth = random.integers(1, 91, 8000).astype(np.float32)
    centres = torch.from_numpy(truth + 4 * random.standard_t(4, 8000)).float().clamp(1, 90)
    logits = -((YEARS.start + torch.arange(YEARS.count) - centres[:, None]) / claimed_spread).abs()
    truth[:500] = 999
    found = calibrate(AGE, logits[:4000, None], truth[:4000], np.ones(4000))
    _, low, high = scales.summaries((logits[4000:] / found.temperature).softmax(1), YEARS, found.range_tail).numpy().T
    assert ((low <= truth[4000:]) & (truth[4000:] <= high)).mean() == pytest.approx(0.9, abs=0.02)
