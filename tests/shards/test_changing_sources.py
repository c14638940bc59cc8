"""Sources that vanish, come back or are replaced, and builds that lose a class."""

import shutil

import pytest

from shards.sources import Sources
from tests.support import build, contents, index_of, picture

FOLDER = ["--format", "folder", "--detector", "none", "--workers", 1]


@pytest.fixture
def photos(tmp_path):
    for number in range(300):
        class_name = "a" if number < 200 else "b"
        picture(tmp_path / f"photos/{class_name}/{number}.jpg", number)
    return tmp_path / "photos"


def replace_by_another_of_its_size(path):
    content = bytearray(path.read_bytes())
    content[15] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("after", [10, 220, 300])
def test_a_source_that_vanishes_stops_the_build_and_the_same_command_carries_on(photos, tmp_path, monkeypatch, after):
    build(photos, tmp_path / "whole", *FOLDER)

    members = Sources.members

    def members_of_vanishing_source(sources):
        for count, member in enumerate(members(sources), 1):
            if count == after:
                photos.rename(tmp_path / "away")
            yield member

    with monkeypatch.context() as patch:
        patch.setattr(Sources, "members", members_of_vanishing_source)
        assert "can no longer be read" in build(photos, tmp_path / "set", *FOLDER, status=1)
    (tmp_path / "away").rename(photos)
    build(photos, tmp_path / "set", *FOLDER)
    assert contents(tmp_path / "set") == contents(tmp_path / "whole")


def test_losing_most_of_a_class_stops_the_build_until_its_files_are_back(photos, tmp_path):
    rows = [f"{path.relative_to(photos)},{path.parent.name}" for path in sorted(photos.glob("*/*"))]
    (photos / "labels.csv").write_text("\n".join(["file,kind", *rows]))
    flags = ["--format", "csv", "--detector", "none"]
    build(photos, tmp_path / "whole", *flags)
    shutil.move(photos / "b", tmp_path / "away")
    assert "100 of 100 inputs whose kind is 'b' were rejected" in build(photos, tmp_path / "set", *flags, status=2)
    shutil.move(tmp_path / "away", photos / "b")
    build(photos, tmp_path / "set", *flags)
    assert contents(tmp_path / "set") == contents(tmp_path / "whole")


def test_the_loss_of_a_class_can_be_accepted(photos, tmp_path):
    for path in sorted(photos.glob("b/*"))[:60]:
        path.write_bytes(b"<html>")
    assert "60 of 100 inputs whose class is 'b'" in build(photos, tmp_path / "set", *FOLDER, status=2)
    build(photos, tmp_path / "set", *FOLDER, "--max-rejected", 1)
    assert len(index_of(tmp_path / "set")) == 240


@pytest.mark.parametrize("part", [[], ["--part", "1/1"]], ids=["finished", "unfinished"])
def test_a_file_replaced_by_another_of_its_size_is_noticed_and_a_touched_one_is_not(photos, tmp_path, part):
    build(photos, tmp_path / "set", *FOLDER, *part)
    (photos / "a/5.jpg").touch()
    build(photos, tmp_path / "set", *FOLDER, *part)
    replace_by_another_of_its_size(photos / "a/7.jpg")
    assert "a/7.jpg is not the file" in build(photos, tmp_path / "set", *FOLDER, *part, status=2)


def test_a_damaged_file_that_has_been_mended_is_noticed(photos, tmp_path):
    whole = (photos / "a/7.jpg").read_bytes()
    (photos / "a/7.jpg").write_bytes(bytes(len(whole)))
    build(photos, tmp_path / "set", *FOLDER)
    assert "already built" in build(photos, tmp_path / "set", *FOLDER)
    (photos / "a/7.jpg").write_bytes(whole)
    assert "a/7.jpg is not the file" in build(photos, tmp_path / "set", *FOLDER, status=2)
