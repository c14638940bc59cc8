"""Rotation and scaling, on both loaders, and that adding an augmentation changes no other."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dist_train.data.augment.draws import Draws
from dist_train.data.augment.operations import PRESETS, RandomCrop, Rotate, Scale, make_plan
from dist_train.data.batches import Request
from dist_train.data.decode import decoders
from facetrain import FaceLoader
from tests.support import TINY, cli, crop_of, index_of, largest_gap, last_weights

WARPS = {"rotate": 15, "scale_jitter": 0.2}


def plan_of(augmentations, count, seed=0, step=0):
    return make_plan(np.full(count, 128, np.int32), 96, 1, augmentations, Draws.at(seed, step, np.arange(count)))


def angles_and_factors(plan):
    return np.degrees(np.arctan2(plan.warp[:, 1, 0], plan.warp[:, 0, 0])), np.sqrt(np.linalg.det(plan.warp))


def test_the_draws_of_stored_runs_are_pinned():
    """These are the values of release 0.2.0."""
    plan = plan_of((*PRESETS["vmer"], RandomCrop(84)), 8, seed=3, step=5)
    assert plan.noise_start.tolist() == [9793, -1, 2070, -1, -1, -1, 213161, 137458]
    assert plan.reduction.tolist() == [1, 1, 2, 1, 1, 1, 4, 4]
    assert plan.gain.tolist() == pytest.approx([1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.3, 0.7])
    assert plan.flip.astype(int).tolist() == [0, 0, 0, 0, 0, 0, 1, 1]
    assert plan.crop_corner.tolist() == [[5, 2], [10, 12], [0, 0], [9, 0], [0, 8], [0, 9], [8, 4], [10, 5]]


@given(st.integers(0, 2**62), st.integers(0, 10**9))
def test_no_augmentation_changes_the_draws_of_another(seed, step):
    usual = (*PRESETS["vmer"], RandomCrop(84))
    without, with_both = (plan_of(asked, 16, seed, step) for asked in (usual, (Rotate(10), Scale(0.2), *usual)))
    for field in ("reduction", "gain", "noise_start", "flip", "crop_corner"):
        assert np.array_equal(getattr(without, field), getattr(with_both, field))
    angles_alone, _ = angles_and_factors(plan_of([Rotate(10)], 16, seed, step))
    assert angles_and_factors(with_both)[0] == pytest.approx(angles_alone)


def test_angles_and_scales_fill_their_ranges_evenly_and_independently():
    angles, factors = angles_and_factors(plan_of([Rotate(10), Scale(0.25)], 40_000))
    assert np.quantile(angles, [0, 0.25, 0.5, 1]) == pytest.approx([-10, -5, 0, 10], abs=0.2)
    assert np.quantile(factors, [0, 0.5, 1]) == pytest.approx([0.8, 1, 1.25], abs=0.005)
    assert abs(np.corrcoef(angles, factors)[0, 1]) < 0.02


@pytest.mark.parametrize("backend", ["cpu", "dali"])
def test_an_image_is_turned_about_its_centre_as_pillow_turns_it(shard_set, backend):
    index = index_of(shard_set)
    rows = np.flatnonzero([row["crop_size"] == 128 for row in index])  # These need no resizing.
    loader = FaceLoader(shard_set, image_size=128, augment="none", rotate=30, loader=backend, device="cpu")
    (batch,) = loader.prefetcher.batches([Request(rows, loader.augmentations, Draws.at(0, 0, np.arange(len(rows))))])
    angles, _ = angles_and_factors(plan_of(loader.augmentations, len(rows)))
    assert np.abs(angles).max() > 10
    middle = np.s_[24:104, 24:104]  # Pillow fills the corners with black.
    for row, image, angle in zip(rows, batch.images.permute(0, 2, 3, 1).numpy(), angles, strict=True):
        expected = np.asarray(crop_of(shard_set, index[row]).rotate(angle, Image.Resampling.BILINEAR), float)
        assert np.abs(image - expected)[middle].mean() < 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("more", [{"image_size": 32}, {"image_size": 96, "crop_fraction": 0.875, "face_ratio": 0.8}])
def test_the_loaders_agree_on_warped_batches_and_leave_validation_unwarped(shard_set, device, more):
    cpu, dali = (FaceLoader(shard_set, loader=name, device=device, **WARPS, **more) for name in ("cpu", "dali"))
    plain = FaceLoader(shard_set, loader="cpu", device=device, **more)

    def gaps(one, other):
        return (next(one).images.float() - next(other).images).abs().mean(dim=(1, 2, 3))

    between_loaders = gaps(cpu.steps(3, 4), dali.steps(3, 4))
    assert between_loaders.max() <= decoders.TOLERANCE and between_loaders.mean() <= 1
    assert gaps(cpu.steps(3, 4), plain.steps(3, 4)).mean() > 8
    holdout = cpu.splits.holdout
    assert gaps(cpu.prefetcher.once(holdout), plain.prefetcher.once(holdout)).max() == 0
    assert gaps(dali.prefetcher.once(holdout), plain.prefetcher.once(holdout)).mean() <= 1


def test_warped_batches_are_the_same_at_any_number_of_ranks(shard_set):
    whole = next(FaceLoader(shard_set, image_size=32, **WARPS).steps(7, 8))
    for rank in range(3):
        loader = FaceLoader(shard_set, image_size=32, rank=rank, world_size=3, **WARPS)
        assert torch.equal(next(loader.steps(7, 8)).images, whole.images[loader.positions(7)])


def test_a_run_with_warps_resumes_exactly_and_only_with_them(shard_set, tmp_path):
    def train(name, steps, *flags, status=0):
        return cli(
            "train", "--data", shard_set, "--out", tmp_path / name, *TINY, "--max-steps", steps, *flags, status=status
        )

    flags = ["--rotate", 10, "--scale-jitter", 0.1]
    train("whole", 4, *flags)
    train("resumed", 2, *flags)
    assert "--rotate was 10.0, is now 0.0" in train("resumed", 4, status=2)
    train("resumed", 4, *flags)
    assert largest_gap(last_weights(tmp_path / "whole"), last_weights(tmp_path / "resumed")) == 0
    cached = ["--freeze-trunk", "--augment", "none", "--feature-cache", tmp_path / "features"]
    assert "no other augmentation" in train("cached", 2, *flags, *cached, status=2)
