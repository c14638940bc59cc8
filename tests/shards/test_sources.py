import io
import os
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from shards import sources
from tests.support import Program, build, contents, csv_rows, index_of, picture

FOLDER = ["--format", "folder", "--detector", "none"]


@pytest.fixture
def photos(tmp_path):
    for number, name in enumerate(["train/cat/1.jpg", "train/dog/1.jpg", "train/dog/é 2.jpg", "test/cat/1.jpg"]):
        picture(tmp_path / "photos" / name, number)
    build(tmp_path / "photos", tmp_path / "loose", *FOLDER)
    return tmp_path / "photos"


@pytest.mark.parametrize("kind", ["tar", "gztar", "zip"])
def test_an_archive_gives_the_shards_that_its_folder_does(photos, tmp_path, kind):
    build(shutil.make_archive(tmp_path / "packed", kind, photos), tmp_path / "set", *FOLDER)
    assert index_of(tmp_path / "set") == index_of(tmp_path / "loose")


def test_splits_may_be_separate_sources(photos, tmp_path):
    archive = shutil.make_archive(tmp_path / "faces_train", "gztar", photos, "train")
    build([archive, photos / "test"], tmp_path / "set", *FOLDER)
    found, expected = (
        {(row["source_hash"], row["split"], row["class"]) for row in index_of(tmp_path / name)}
        for name in ("set", "loose")
    )
    assert found == expected


def lay_out(tmp_path, folders, source_names):
    """Put a picture in each folder, and return the sources. One called `x.tar` is packed from the folder `x`."""
    for number, folder in enumerate(folders.split()):
        picture(tmp_path / folder / "1.jpg", number)
    paths = [tmp_path / name for name in source_names.split()]
    for path in paths:
        if path.suffix == ".tar":
            shutil.make_archive(path.with_suffix(""), "tar", path.with_suffix(""))
    return paths


@pytest.mark.parametrize(
    ("folders", "source_names", "expected"),
    [
        ("train/images/cat test/images/dog", "train.tar test.tar", "train/cat test/dog"),
        ("in/valid in/invalid", "in", "all/valid all/invalid"),
        ("a/cat b/cat b/dog", "a b", "all/cat all/cat all/dog"),
        ("x/in/train/cat y/in/train/cat", "x/in y/in", "train/cat train/cat"),
        ("cat dog", "cat dog", "all/cat all/dog"),
        ("in/train/cat/ann in/audit/dog in/test", "in", "train/cat audit/dog"),
    ],
)
def test_a_folders_layout_gives_the_splits_and_classes(tmp_path, folders, source_names, expected):
    build(lay_out(tmp_path, folders, source_names), tmp_path / "set", *FOLDER)
    found = [f"{row['split']}/{row['class']}" for row in index_of(tmp_path / "set")]
    assert sorted(found) == sorted(expected.split())


@pytest.mark.parametrize(
    ("folders", "says"), [("in/fold1/train/cat", "two splits"), ("in/smile in/frown/extra", "one layout")]
)
def test_an_ambiguous_layout_is_refused(tmp_path, folders, says):
    assert says in build(lay_out(tmp_path, folders, "in"), tmp_path / "set", *FOLDER, status=2)


def test_a_tar_may_come_down_a_pipe(photos, tmp_path):
    with subprocess.Popen(["tar", "-cz", "-C", photos, "."], stdout=subprocess.PIPE) as tar:
        command = ["facetrain", "shards", "build", "/dev/stdin", "--out", tmp_path / "set", *FOLDER]
        Program(command, stdin=tar.stdout).finish()
    assert index_of(tmp_path / "set") == index_of(tmp_path / "loose")


def test_an_archives_wrapping_folder_is_not_a_split(photos, tmp_path):
    (photos / "train").rename(photos / "pets")
    build(shutil.make_archive(tmp_path / "download (1)", "zip", photos, "pets"), tmp_path / "set", *FOLDER)
    assert {(row["split"], row["class"]) for row in index_of(tmp_path / "set")} == {("all", "cat"), ("all", "dog")}


@pytest.mark.parametrize("kind", ["tar", "gztar", "zip"])
def test_an_archive_cut_anywhere_is_refused(photos, tmp_path, kind):
    whole = (tmp_path / shutil.make_archive(tmp_path / "whole", kind, photos)).read_bytes()
    cut = tmp_path / f"cut.{kind.replace('gztar', 'tar.gz')}"
    for length in range(0, len(whole.rstrip(b"\0")), 256):
        cut.write_bytes(whole[:length])
        with pytest.raises(sources.DamagedArchive, match="cut short"):
            for member in sources.members([cut], tmp_path / "out"):
                member.read()


def test_members_cannot_write_outside_out_and_each_is_accounted_for(tmp_path):
    jpeg = picture(tmp_path / "work/one.jpg").read_bytes()
    with tarfile.open(tmp_path / "work/odd.tar", "w") as archive:
        for name in ["../../a/up.jpg", "/b/root.jpg", "a/twice.jpg", "a/twice.jpg", "a/\udcff.jpg"]:
            entry = tarfile.TarInfo(name)
            entry.size = len(jpeg)
            archive.addfile(entry, io.BytesIO(jpeg))
        link = tarfile.TarInfo("a/link.jpg")
        link.type, link.linkname = tarfile.SYMTYPE, "../one.jpg"
        archive.addfile(link)
    before = contents(tmp_path)
    out = tmp_path / "work/deep/set"
    build(tmp_path / "work/odd.tar", out, *FOLDER)
    assert {name: digest for name, digest in contents(tmp_path).items() if "deep/set/" not in name} == before
    assert {row["source"] for row in index_of(out)} == {"a/up.jpg", "b/root.jpg", "a/twice.jpg", "a/%ff.jpg"}
    assert [row["reason"].partition(":")[0] for row in csv_rows(out / "rejected.csv")] == [
        "repeated name",
        "not a file",
    ]


def test_a_member_past_the_limit_is_rejected_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a/big.jpg", bytes(sources.MAX_FILE_BYTES + 1))
        archive.write(picture(tmp_path / "one.jpg"), "a/one.jpg")
    build(tmp_path / "big.zip", tmp_path / "set", *FOLDER)
    assert [row["reason"] for row in csv_rows(tmp_path / "set/rejected.csv")] == ["too large: over 128 MiB"]


def test_link_loops_broken_links_and_pipes_do_not_hang_a_build(photos, tmp_path):
    (photos / "train/cat/loop").symlink_to(photos)
    (photos / "train/cat/gone.jpg").symlink_to("nowhere")
    os.mkfifo(photos / "train/cat/pipe.jpg")
    build(photos, tmp_path / "set", *FOLDER)
    assert index_of(tmp_path / "set") == index_of(tmp_path / "loose")
    assert len(csv_rows(tmp_path / "set/rejected.csv")) == 2
