"""What the builder writes, as other programs and `verify` see it."""

import hashlib
import io
import itertools
import json
import shutil
import tarfile

import numpy as np
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st
from nvidia.dali import Pipeline, fn
from PIL import Image

from shards import tar
from shards.common import files
from shards.format import INDEX_COLUMNS, ShardSet
from tests.support import cli, crop_of, index_of, read_json


def tars(folder):
    return [str(folder / shard.path) for shard in ShardSet(folder).manifest.shards]


@given(st.lists(st.binary(max_size=1100), min_size=1, max_size=3))
def test_members_are_what_tarfile_would_write(contents):
    expected = io.BytesIO()
    with tarfile.open(fileobj=expected, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for number, content in enumerate(contents):
            entry = tarfile.TarInfo(f"{number}.jpg")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    ours = b"".join(tar.member(f"{number}.jpg", content) for number, content in enumerate(contents)) + tar.END
    with (
        tarfile.open(fileobj=io.BytesIO(ours)) as found,
        tarfile.open(fileobj=io.BytesIO(expected.getvalue())) as wanted,
    ):
        assert [(entry.name, entry.offset_data, found.extractfile(entry).read()) for entry in found] == [
            (entry.name, entry.offset_data, wanted.extractfile(entry).read()) for entry in wanted
        ]


def test_stock_webdataset_reads_every_sample(shard_set):
    rows = index_of(shard_set)
    classes = ShardSet(shard_set).manifest.labels["accessory"].classes
    samples = list(webdataset.WebDataset(tars(shard_set), shardshuffle=False).decode("pil"))
    assert len(samples) == 360
    for sample, row in zip(samples, rows, strict=True):
        assert (sample["__key__"], sample["json"]["box"]) == (row["key"], row["box"])
        assert classes[sample["cls"]] == sample["json"]["labels"]["accessory"] == row["accessory"]
        assert sample["jpg"].size == (row["crop_size"],) * 2


def test_dalis_stock_reader_reads_every_sample(shard_set):
    rows = index_of(shard_set)
    with Pipeline(len(rows), 1, None) as pipe:
        jpegs, records = fn.readers.webdataset(
            paths=tars(shard_set), ext=["jpg", "json"], missing_component_behavior="error"
        )
        pipe.set_outputs(fn.decoders.image(jpegs), records)
    images, records = pipe.run()
    assert [json.loads(records.at(n).tobytes())["source"] for n in range(len(rows))] == [row["source"] for row in rows]
    assert images.shape() == [(row["crop_size"], row["crop_size"], 3) for row in rows]


def test_the_index_describes_the_shards(shard_set, drawn):
    rows = index_of(shard_set)
    assert set(rows[0]) == {*INDEX_COLUMNS, "accessory"}
    assert len({(row["shard"], row["accessory"]) for row in rows}) == len(tars(shard_set))  # One class a shard.
    for row in rows[::30]:
        assert row["source_hash"] == hashlib.sha256((drawn / row["source"]).read_bytes()).hexdigest()
        assert "progressive" not in crop_of(shard_set, row).info
    neighbours = [one["identity"] == other["identity"] for one, other in itertools.pairwise(rows)]
    assert sum(neighbours) < 20  # The source lists each person's photos in a row.


def test_info_counts_by_split_and_class(shard_set):
    info = json.loads(cli("shards", "info", shard_set, "--json"))
    hats = sum(row["accessory"] == "hat" for row in index_of(shard_set))
    assert info["samples"] == 360
    assert info["identities"] == {"all": 60}
    assert info["counts"]["accessory"]["all"]["hat"] == hats


@pytest.mark.parametrize("where", ["header", "size field", "jpeg", "padding", "cls", "json"])
def test_verify_names_the_shard_and_sample_of_a_changed_byte(shard_set, tmp_path, where):
    copy = shutil.copytree(shard_set, tmp_path / "copy")
    assert "is whole" in cli("shards", "verify", copy)
    row = index_of(copy)[100]
    end = row["size"] + -row["size"] % 512
    offsets = {
        "header": -500,
        "size field": -385,
        "jpeg": 900,
        "padding": end - 1,
        "cls": end + 512,
        "json": end + 1540,
    }
    content = bytearray((copy / row["shard"]).read_bytes())
    content[row["offset"] + offsets[where]] ^= 1
    (copy / row["shard"]).write_bytes(content)
    output = cli("shards", "verify", copy, status=2)
    assert f"{row['shard']}: sample {row['key']}" in output
    assert output.count("sample f") == 1


@pytest.mark.parametrize("name", ["manifest.json", "index.parquet", "rejected.csv", "all/class01-00000.tar"])
def test_verify_notices_any_file_changed_or_gone(shard_set, tmp_path, name):
    copy = shutil.copytree(shard_set, tmp_path / "copy")
    (copy / name).write_bytes((copy / name).read_bytes().replace(b"s", b"S", 1))
    assert name in cli("shards", "verify", copy, status=2)
    (copy / name).unlink()
    assert name in cli("shards", "verify", copy, status=2)


def test_a_later_format_is_refused(shard_set, tmp_path):
    content = read_json(shard_set / "manifest.json") | {"format_version": 99}
    del content["checksum"]
    files.write_sealed(tmp_path / "manifest.json", content)
    assert "Upgrade" in cli("shards", "info", tmp_path, status=2)


def test_the_contact_sheet_shows_each_class_plain_and_augmented(shard_set, tmp_path):
    cli("shards", "info", shard_set, "--contact-sheet", tmp_path / "sheet.png")
    blocks = np.asarray(Image.open(tmp_path / "sheet.png"), float).reshape(4, 24 + 2 * 96, 12 * 96, 3)
    plain, augmented = blocks[:, 24:120], blocks[:, 120:]
    assert plain.std() > 20
    assert np.abs(plain - augmented).mean() > 5
