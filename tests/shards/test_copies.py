"""Finding copies of a photo, and nothing else."""

import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from shards.copies import sketch
from shards.copies.search import copies_among, find_copies
from shards.faces.photo import decode_grey
from tests.support import blob, build, csv_rows, index_of, read_json, save

FOLDER = ["--format", "folder"]


def recropped(image, left, top, right, bottom):
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


CHANGES = {
    "resized": lambda image: image.resize((image.width // 2, image.height // 2)),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "recropped": lambda image: recropped(image, 0.04, 0.04, 0.04, 0.04),
    "shifted": lambda image: recropped(image, 0.05, 0.03, 0, 0),
    "grey": lambda image: image.convert("L"),
}


@pytest.mark.parametrize("detector", ["none", "yunet"])
def test_copies_of_real_photos_are_found_and_other_photos_are_not(shared, tmp_path, detector):
    photos = sorted((shared / "fairface/train").iterdir())[:600]
    (tmp_path / "photos/train/a").mkdir(parents=True)
    for number, path in enumerate(photos):
        (tmp_path / f"photos/train/a/{number}.jpg").symlink_to(path)
    for number, change in enumerate(list(CHANGES.values()) * 20):
        save(change(Image.open(photos[number])), tmp_path / f"photos/test/a/{number}.jpg", 60)
    output = build(tmp_path / "photos", tmp_path / "set", *FOLDER, "--detector", detector)
    names = {}
    for row in index_of(tmp_path / "set"):
        names.setdefault(row["leak_group"], []).append(row["source"].rpartition("/")[2])
    found = sum(len(group) == 2 for group in names.values())
    assert found >= 96
    assert all(len(set(group)) == 1 for group in names.values())
    assert f"{found} images of test and {found} images of train have a copy in the other" in output


def test_crops_from_our_own_shards_are_copies_of_their_photos(shared, faces, tmp_path):
    rows = index_of(faces)[::8]
    (tmp_path / "photos/a").mkdir(parents=True)
    for number, row in enumerate(rows):
        jpeg = (faces / row["shard"]).read_bytes()[row["offset"] :][: row["size"]]
        (tmp_path / f"photos/a/{number}-crop.jpg").write_bytes(jpeg)
        (tmp_path / f"photos/a/{number}-photo.jpg").symlink_to(shared / "vggface2" / row["source"])
    build(tmp_path / "photos", tmp_path / "set", *FOLDER)
    assert read_json(tmp_path / "set/manifest.json")["summary"]["duplicates"]["groups"] >= 0.9 * len(rows)


def test_other_photos_of_one_person_are_no_copies(faces, shard_set):
    assert len(csv_rows(faces / "duplicates.csv")) <= 2
    assert not csv_rows(shard_set / "duplicates.csv")


def test_conflicting_labels_of_copies_are_listed(tmp_path):
    for name, seed, side in (("a/1", 1, 64), ("b/2", 1, 48), ("a/3", 2, 64), ("a/4", 2, 80), ("b/5", 3, 64)):
        save(blob(seed).resize((side, side)), tmp_path / f"photos/{name}.jpg")
    assert "4 in 2 groups, 1 of them" in build(tmp_path / "photos", tmp_path / "set", *FOLDER, "--detector", "none")
    rows = {row["source"][-5]: row for row in csv_rows(tmp_path / "set/duplicates.csv")}
    assert {name: row["conflict"] for name, row in rows.items()} == {"1": "yes", "2": "yes", "3": "no", "4": "no"}
    assert rows["1"]["copy_group"] == rows["2"]["copy_group"] != rows["3"]["copy_group"]


def sketched(images):
    jpegs = []
    for image in images:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=85)
        jpegs.append(file.getvalue())
    return sketch.sketches_of([sketch.thumbnail(decode_grey(jpeg, 64)) for jpeg in jpegs]), jpegs


def groups_of(images):
    sketches, jpegs = sketched(images)
    return find_copies(sketches, lambda rows: [jpegs[row] for row in rows])


def test_many_copies_of_one_photo_make_one_group_among_many_blocks():
    copies = [blob(seed).resize((side, side)) for seed in range(20) for side in range(50, 80)]
    firsts = groups_of([*copies, *map(blob, range(20, 2000))])
    assert firsts.tolist() == [*np.repeat(np.arange(20) * 30, 30), *range(600, 2580)]


def test_blank_images_and_a_shared_edge_join_nothing():
    random = np.random.default_rng(0)
    blank = [Image.new("RGB", (64, 64), (level,) * 3) for level in range(0, 250, 10)]
    halves = np.where(np.arange(64) < 32, 70, 170)[None, None, :, None] + random.normal(0, 10, (50, 64, 64, 3))
    assert groups_of([*blank, *map(Image.fromarray, halves.astype(np.uint8))]).tolist() == list(range(75))


def test_sketches_alone_find_copies_of_known_photos():
    known, _ = sketched(map(blob, range(1000)))
    asked, _ = sketched(blob(seed).resize((50, 50)) for seed in range(980, 1020))
    assert copies_among(asked, known).tolist() == [True] * 20 + [False] * 20
