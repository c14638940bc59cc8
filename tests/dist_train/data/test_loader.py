import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from dist_train.data.augment.draws import Draws
from dist_train.data.augment.operations import PRESETS, make_plan
from dist_train.data.sampling.dealing import positions_of_rank
from dist_train.data.storage.jpegs import Jpegs
from facetrain import FaceLoader
from shards.errors import InputError
from tests.support import crop_of, index_of


@pytest.mark.parametrize("sampling", ["balanced", "prior", "shuffle"])
def test_global_batches_are_the_same_at_1_2_3_and_8_ranks(shard_set, sampling):
    def batches(rank, world):
        how = {"rank": rank, "world_size": world, "workers": 1 + rank % 3}
        return list(FaceLoader(shard_set, image_size=32, batch_size=22, sampling=sampling, seed=3, **how).steps(0, 20))

    whole = batches(0, 1)
    for world in (2, 3, 8):
        dealt = zip(whole, *(batches(rank, world) for rank in range(world)), strict=True)
        for step, (batch, *shares) in enumerate(dealt):
            for rank, share in enumerate(shares):
                places = positions_of_rank(step, 22, rank, world)
                assert all(torch.equal(part, full[places]) for part, full in zip(share, batch, strict=True))
            counts = np.array([[*np.bincount(share.labels, minlength=4), len(share.labels)] for share in shares])
            spreads = np.sort(np.ptp(counts, axis=0))
            assert spreads[-2] <= 1 and spreads[-1] <= 1 + bool(22 % world)  # The deal begins within one class.


def test_each_pass_is_the_next_epoch_and_any_step_can_be_the_first(shard_set):
    loader = FaceLoader(shard_set, image_size=32, batch_size=16)
    passes = [*loader, *loader]
    assert len(passes) == 2 * len(loader)
    for step, batch in enumerate(passes):
        again = next(FaceLoader(shard_set, image_size=32, batch_size=16).steps(step, step + 1))
        assert torch.equal(again.images, batch.images)
    assert not torch.equal(passes[0].rows, passes[len(loader)].rows)


def test_a_batch_holds_the_rows_own_pixels_and_labels(shard_set):
    rows = index_of(shard_set)
    loader = FaceLoader(shard_set, image_size=160, batch_size=16, augment="none")
    batch = next(iter(loader))
    assert (batch.images.dtype, batch.images.shape, batch.labels.dtype) == (torch.uint8, (16, 3, 160, 160), torch.int64)
    for image, label, row in zip(*batch, strict=True):
        assert loader.classes[label] == rows[row]["accessory"]
        expected = np.asarray(crop_of(shard_set, rows[row]).resize((160, 160), 2), float)
        assert np.abs(image.permute(1, 2, 0).numpy() - expected).mean() < 1


def test_a_lone_split_is_divided_by_identity_whatever_the_seed(shard_set):
    rows = index_of(shard_set)
    parts = [FaceLoader(shard_set, split, seed=seed).rows for seed, split in enumerate(["train", "holdout", "test"])]
    assert sorted(np.concatenate(parts)) == list(range(360))
    assert sum(len({rows[row]["identity"] for row in part}) for part in parts) == 60
    served = {int(row) for batch in FaceLoader(shard_set, image_size=32).steps(0, 40) for row in batch.rows}
    assert served == set(parts[0])


@pytest.mark.parametrize("world", [1, 3, 8])
def test_other_splits_are_served_exactly_once(shard_set, world):
    loaders = [FaceLoader(shard_set, "test", None, 32, 50, rank=rank, world_size=world) for rank in range(world)]
    assert sorted(int(row) for loader in loaders for batch in loader for row in batch.rows) == list(loaders[0].rows)


def test_another_label_is_balanced_from_the_same_shards(faces):
    for batch in FaceLoader(faces, label="gender", image_size=32):
        assert batch.labels.bincount().tolist() == [32, 32]


def test_the_papers_four_changes_are_drawn_independently():
    drawn = make_plan(np.full(40_000, 224, np.int32), 224, 1, PRESETS["vmer"], Draws.at(0, 0, np.arange(40_000)))
    changes = np.array([drawn.noise_start >= 0, drawn.gain != 1, drawn.reduction > 1, drawn.flip])
    np.testing.assert_allclose(changes.mean(axis=1), [0.25, 0.25, 0.25, 0.5], atol=0.01)
    np.testing.assert_allclose(np.corrcoef(changes), np.eye(4), atol=0.02)
    np.testing.assert_allclose(np.unique(drawn.gain), [0.7, 1, 1.3])
    np.testing.assert_allclose(np.bincount(drawn.reduction)[[1, 2, 4]] / 40_000, [0.75, 0.125, 0.125], atol=0.01)


@pytest.mark.parametrize("name", ["cpu", "dali"])
def test_each_change_does_what_the_paper_says(shard_set, name):
    prefetcher = FaceLoader(shard_set, image_size=128, loader=name, device="cpu").prefetcher
    jpegs, sides = prefetcher.reader.read(np.flatnonzero([row["crop_size"] == 128 for row in index_of(shard_set)])[:1])
    plain = make_plan(sides, 128, 1, PRESETS["none"], Draws.at(0, 0, np.arange(1)))

    def image(**changes):
        changed = replace(plain, **{key: np.array([to], getattr(plain, key).dtype) for key, to in changes.items()})
        return prefetcher.decoder.deliver(prefetcher.decoder.decode(Jpegs.of(jpegs), changed))[0].double()

    base = image()
    assert torch.equal(image(flip=True), base.flip(1))
    for gain in (0.7, 1.3):
        assert (image(gain=gain) - (base * gain).clamp(max=255)).abs().max() <= 1
    noise = (image(noise_start=1234) - base)[(base > 50) & (base < 205)]
    assert abs(noise.mean()) < 0.3 and abs(noise.std() - 12) < 0.3
    for factor in (2, 4):
        small = torch.nn.functional.avg_pool2d(base.permute(2, 0, 1)[None], factor)
        expected = torch.nn.functional.interpolate(small, 128, mode="bilinear")[0].permute(1, 2, 0)
        assert (image(reduction=factor) - expected).abs().mean() < min(1.5, (base - expected).abs().mean())


def test_a_damaged_sample_stops_the_loader_by_name(shard_set, tmp_path):
    copy = shutil.copytree(shard_set, tmp_path / "copy")
    row = index_of(copy)[FaceLoader(copy).rows[7]]
    with (copy / row["shard"]).open("r+b") as shard:
        shard.seek(row["offset"] + row["size"] // 2)
        shard.write(bytes(20))
    with pytest.raises(InputError, match=f"{row['key']} in .*{row['shard']}"):
        list(FaceLoader(copy, image_size=32).steps(0, 40))


@pytest.mark.parametrize(
    ("wrong", "says"),
    [
        ({"label": "hat"}, "accessory"),
        ({"split": "dev"}, "all"),
        ({"sampling": "even"}, "'balanced-subset', 'prior'"),
        ({"world_size": 65}, "at least one sample"),
    ],
)
def test_a_wrong_argument_names_the_right_ones(shard_set, wrong, says):
    with pytest.raises(InputError, match=says):
        FaceLoader(shard_set, **wrong)
