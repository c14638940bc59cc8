"""`predict` keeps its work, whatever stops it."""

import shutil
import zipfile
from itertools import count

import pytest

from dist_train.prediction.faces import FaceFinder
from dist_train.prediction.journal import Journal
from tests.support import cli, csv_rows


@pytest.fixture
def predict(run, tmp_path):
    def call(source, name="p.csv", status=0):
        return cli("predict", run, source, "--detector", "none", "--out", tmp_path / "out" / name, status=status)

    return call


def interrupt(monkeypatch, predict, source):
    """After 192 photos. Returns the list of the photos that are cropped from then on."""
    added, cropped = count(1), []
    add, find = Journal.add, FaceFinder.find

    def add_until_stopped(self, rows):
        if next(added) == 193:
            raise KeyboardInterrupt
        return add(self, rows)

    monkeypatch.setattr(Journal, "add", add_until_stopped)
    assert "The same command carries on" in predict(source, status=1)
    monkeypatch.setattr(
        FaceFinder, "find", lambda self, photos, **how: cropped.extend(photos) or find(self, photos, **how)
    )
    return cropped


@pytest.mark.parametrize("kind", ["zip", "gztar", None])
def test_the_same_command_carries_on(predict, drawn, tmp_path, monkeypatch, kind):
    source = shutil.make_archive(tmp_path / "photos", kind, drawn) if kind else drawn
    predict(source, "whole.csv")
    cropped = interrupt(monkeypatch, predict, source)
    (journal,) = (tmp_path / "out").glob(".p.csv.journal*")
    with journal.open("ab") as file:
        file.write(b"a line that a kill cut sho")
    assert "Resuming after 192 photos" in predict(source)
    assert len(cropped) == 361 - 192
    assert (tmp_path / "out/p.csv").read_bytes() == (tmp_path / "out/whole.csv").read_bytes()
    assert not list((tmp_path / "out").glob("*.partial"))


def test_a_photo_that_has_changed_since_is_predicted_again(predict, drawn, tmp_path, monkeypatch):
    photos = shutil.copytree(drawn, tmp_path / "photos")
    interrupt(monkeypatch, predict, photos)
    (photos / "person0010/0.jpg").write_bytes(b"")
    assert "Resuming after 61 photos" in predict(photos)
    assert csv_rows(tmp_path / "out/p.csv")[61]["status"] == "empty file"


def test_a_bad_member_costs_its_own_row_and_a_cut_archive_only_what_follows(predict, drawn, tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        for path in sorted(drawn.glob("*/*.jpg"))[:100]:
            archive.write(path, path.relative_to(drawn))
    content = bytearray((tmp_path / "photos.zip").read_bytes())
    content[archive.infolist()[70].header_offset + 500] ^= 1
    (tmp_path / "photos.zip").write_bytes(content)
    assert "99 ok, 1 damaged image" in predict(tmp_path / "photos.zip")

    tar = tmp_path / shutil.make_archive(tmp_path / "photos", "tar", drawn)
    tar.write_bytes(tar.read_bytes()[: tar.stat().st_size // 2])
    assert "has all that could be read" in predict(tar, status=2)
    statuses = [row["status"] for row in csv_rows(tmp_path / "out/p.csv")]
    assert statuses.count("ok") > 150 and statuses[-1].startswith("damaged archive")
