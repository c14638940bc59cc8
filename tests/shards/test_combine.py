"""`facetrain shards combine`."""

import shutil

import numpy as np
import pytest

import facetrain
from shards.format import WORK, ShardSet
from tests.support import TINY, Program, build, cli, contents, crop_of, csv_rows, index_of, picture, read_json


def make(folder, name, table, *flags, seed=0):
    """A set whose photos differ by their names and by `seed`. They are deleted once it is built."""
    photos = folder / f"{name}-photos"
    header, *rows = table.split(" ")
    for row in rows:
        file = row.partition(",")[0]
        if "gone" not in file:
            picture(photos / file, [seed, *file.encode()])
    (photos / "labels.csv").write_text("\n".join([header, *rows]))
    build(photos, folder / name, "--format", "csv", *(flags or ["--detector", "none"]))
    shutil.rmtree(photos)
    return folder / name


def combine(sets, out, *flags, status=0):
    return cli("shards", "combine", *sets, "--out", out, *flags, status=status)


def table_of(folder, *columns):
    return sorted((tuple(row[name] for name in columns) for row in index_of(folder)), key=str)


def written(path, text):
    path.write_text(text.replace(" ", "\n"))
    return path


@pytest.fixture
def pair(tmp_path):
    first = "file,split,person,sex,hat 1.jpg,train,ann,F,cap 2.jpg,valid,bo,M,none gone.jpg,train,,F,cap"
    second = "file,person,age,sex 1.jpg,cy,30,Male 3.jpg,bo,41,male 4.jpg,,52,female"
    return make(tmp_path, "a", first), make(tmp_path, "b", second, seed=1)


def test_datasets_are_joined_by_their_names_and_left_untouched(pair, tmp_path):
    before = [contents(folder) for folder in pair]
    combine(pair, tmp_path / "both")
    assert table_of(tmp_path / "both", "origin", "source", "split", "sex", "hat", "age") == [
        ("a", "1.jpg", "train", "F", "cap", None),
        ("a", "2.jpg", "valid", "M", "none", None),
        ("b", "1.jpg", "train", "M", None, 30),
        ("b", "3.jpg", "valid", "M", None, 41),  # With the same person's other photo.
        ("b", "4.jpg", "train", "F", None, 52),
    ]
    assert len(set(table_of(tmp_path / "both", "key"))) == 5
    assert table_of(tmp_path / "both", "checksum") == sorted(
        table_of(pair[0], "checksum") + table_of(pair[1], "checksum"), key=str
    )
    assert [row["source"] for row in csv_rows(tmp_path / "both/rejected.csv")] == ["gone.jpg"]
    assert "is whole" in cli("shards", "verify", tmp_path / "both")
    assert [contents(folder) for folder in pair] == before

    more = make(tmp_path, "c", "file,sex 5.jpg,f")
    assert facetrain.combine([tmp_path / "both", more], out=tmp_path / "all").labels["origin"] == ["a", "b", "c"]


def test_a_set_with_no_changes_comes_out_as_it_went_in(shard_set, tmp_path):
    combine([shard_set], tmp_path / "same")
    assert index_of(tmp_path / "same") == index_of(shard_set)
    assert ShardSet(tmp_path / "same").manifest.shards == ShardSet(shard_set).manifest.shards


def test_a_photo_that_two_sets_have_is_kept_once_and_a_copy_is_known(tmp_path):
    first = make(tmp_path, "a", "file,sex 1.jpg,F 2.jpg,F 3.jpg,M")
    second = make(tmp_path, "b", "file,sex,hat 1.jpg,F,cap 2.jpg,M,cap")
    assert "disagree about 1 faces" in combine([first, second], tmp_path / "both")
    assert table_of(tmp_path / "both", "source", "sex", "hat") == [("1.jpg", "F", "cap"), ("3.jpg", "M", None)]
    combine([first, second], tmp_path / "settled", "--labels", written(tmp_path / "f.csv", "file,sex 2.jpg,M"))
    assert ("2.jpg", "M") in table_of(tmp_path / "settled", "source", "sex")


@pytest.mark.parametrize(
    "text",
    [
        "file;Sex;age;note 3.jpg;female;;x b/1.jpg;;NA;y 4.jpg;;53,0;z",
        "source,origin,label,given,likely 3.jpg,b,sex,M,F 1.jpg,b,age,30,unknown 4.jpg,b,age,52,53",
    ],
    ids=["wide", "long"],
)
def test_corrections_and_drops(pair, tmp_path, text):
    (key,) = (row["key"] for row in index_of(pair[0]) if row["source"] == "2.jpg")
    drops = [written(tmp_path / "keys.csv", f"key,why {key},blurred"), written(tmp_path / "names.txt", "a/1.jpg")]
    combine(pair, tmp_path / "new", "--labels", written(tmp_path / "fixes.csv", text), "--drop", *drops)
    assert table_of(tmp_path / "new", "source", "sex", "age") == [
        ("1.jpg", "M", None),
        ("3.jpg", "F", 41),
        ("4.jpg", "F", 53),
    ]
    assert [row["reason"] for row in csv_rows(tmp_path / "new/rejected.csv")] == ["dropped", "dropped", "missing file"]


def test_a_combined_set_still_tells_its_origins_files_of_one_name_apart(pair, tmp_path):
    combine(pair, tmp_path / "both")
    fixes = written(tmp_path / "f.csv", "file,origin,person 1.jpg,b,NA")
    combine([tmp_path / "both"], tmp_path / "new", "--drop", written(tmp_path / "d.txt", "a/1.jpg"), "--labels", fixes)
    assert [row[1:] for row in table_of(tmp_path / "new", "source", "origin", "identity") if row[0] == "1.jpg"] == [
        ("b", None)
    ]


def test_a_sets_own_splits_stay_even_if_one_is_called_all(tmp_path):
    combine([make(tmp_path, "a", "file,split,k 1.jpg,train,a 2.jpg,all,b")], tmp_path / "new")
    assert table_of(tmp_path / "new", "split") == [("all",), ("train",)]


def test_corrections_may_add_a_label_and_move_a_face(pair, tmp_path):
    combine(pair[:1], tmp_path / "new", "--labels", written(tmp_path / "f.csv", "file,smiles,split 2.jpg,yes,test"))
    assert table_of(tmp_path / "new", "source", "smiles", "split") == [
        ("1.jpg", None, "train"),
        ("2.jpg", "yes", "test"),
    ]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("file,sex 1.jpg,F", "line 2: 1.jpg fits both a/1.jpg and b/1.jpg"),
        ("file,sex 3.jpg,F 33.jpg,F", "line 3: no set has 33.jpg"),
        ("file,hat 3.jpg,caps", "line 2: hat is 'caps', and must be one of cap, none"),
        ("file,age 3.jpg,old", "must be a number"),
        ("file,hats 3.jpg,cap", "'hats'. Choose from: sex, hat, age"),
        ("file,sex 3.jpg,F 3.jpg,M", "line 3: an earlier row gives this face another sex"),
        ("file,label 3.jpg,F", "Call it by the label that it corrects"),
        ("file,split 3.jpg,tset", "line 2: the split must be one of"),
        ("file 3.jpg", "corrects nothing"),
    ],
)
def test_a_doubtful_correction_is_refused_before_anything_is_written(pair, tmp_path, text, says):
    assert says in combine(pair, tmp_path / "new", "--labels", written(tmp_path / "f.csv", text), status=2)
    assert not (tmp_path / "new").exists()


def test_classes_that_cannot_be_joined_by_name_need_a_class_map(tmp_path):
    first = make(tmp_path, "a", "file,sex,age 1.jpg,female,3-9 2.jpg,male,10-19")
    coded = make(tmp_path, "b", "file,sex 3.jpg,0 4.jpg,1")
    assert "only" in combine([first, coded], tmp_path / "new", status=2)
    (tmp_path / "map.yaml").write_text("0: male\n1: female\n")
    combine([first, coded], tmp_path / "new", "--class-map", tmp_path / "map.yaml")
    assert [sex for _, sex in table_of(tmp_path / "new", "source", "sex")] == ["female", "male", "male", "female"]
    years, codes = make(tmp_path, "y", "file,age 7.jpg,33"), make(tmp_path, "z", "file,age 8.jpg,2")
    assert "--columns number=age" in combine([years, codes], tmp_path / "other", status=2)
    for name, table in {"c": "file,age 5.jpg,3-9 6.jpg,8-12", "d": "file,age 5.jpg,33"}.items():
        assert "--keep-labels" in combine([first, make(tmp_path, name, table)], tmp_path / "other", status=2)


def test_looser_crops_are_cut_to_what_a_build_with_the_tighter_margin_gives(drawn, shard_set, tmp_path):
    build(drawn, tmp_path / "loose", "--format", "csv", "--margin", 0.6)
    tight = make(tmp_path, "tight", "file,accessory,x,y,w,h new.jpg,hat,4,4,12,12", "--detector", "boxes")
    assert "cut down to match" in combine([tmp_path / "loose", tight], tmp_path / "both")
    assert ShardSet(tmp_path / "both").manifest.settings["margin"] == 0.25
    expected = {row["key"]: row for row in index_of(shard_set)}
    gaps = []
    for row in index_of(tmp_path / "both")[::20]:
        if row["origin"] == "loose":
            crops = [crop_of(tmp_path / "both", row), crop_of(shard_set, expected[row["key"]])]
            assert abs(crops[0].width - crops[1].width) <= 1
            gaps.append(np.abs(np.subtract(*(np.asarray(crop.resize((16, 16)), float) for crop in crops))).mean())
    assert np.mean(gaps) < 6


def test_framing_that_cannot_be_made_alike_is_refused_with_the_remedy(tmp_path):
    stated = [make(tmp_path, str(r), f"file,k {r}.jpg,a", "--detector", "none", "--face-ratio", r) for r in (0.5, 0.9)]
    assert "--detector yunet --margin 0.056" in combine(stated, tmp_path / "new", status=2)
    unknown = make(tmp_path, "unknown", "file,k 1.jpg,a")
    assert "is unknown" in combine([stated[0], unknown], tmp_path / "new", status=2)


def test_the_same_command_carries_on_and_another_is_refused(shard_set, pair, tmp_path):
    fixes = written(tmp_path / "f.csv", f"key,accessory {index_of(shard_set)[0]['key']},hat")
    combine([shard_set], tmp_path / "whole", "--labels", fixes)
    command = [
        "facetrain",
        "shards",
        "combine",
        shard_set,
        "--out",
        tmp_path / "set",
        "--labels",
        fixes,
        "--workers",
        1,
    ]
    killed = "import os, shards.build.merge as m; m._write_index = lambda *_: os.kill(os.getpid(), 9)"
    killed += "; import dist_train.cli as c; c.run()"
    Program(["python", "-c", killed, *command[1:]]).finish(status=-9)
    packed = {path: path.stat().st_mtime_ns for path in (tmp_path / "set").glob("*/*.tar")}
    assert packed and (tmp_path / "set" / WORK).exists()
    assert "made from other sets" in combine([shard_set], tmp_path / "set", status=2)
    cli(*command[1:])
    assert contents(tmp_path / "set") == contents(tmp_path / "whole")
    assert all(path.stat().st_mtime_ns == time for path, time in packed.items())
    assert "already combined" in cli(*command[1:])
    assert "made from other sets" in combine(pair, tmp_path / "set", status=2)
    assert "must lie outside" in combine(pair, pair[0] / "new", status=2)


def test_a_damaged_input_is_named_and_not_copied(pair, tmp_path):
    row = index_of(pair[1])[0]
    with (pair[1] / row["shard"]).open("r+b") as shard:
        shard.seek(row["offset"] + 700)
        shard.write(b"\0\0\0\0")
    assert f"{pair[1] / row['shard']} is damaged" in combine(pair, tmp_path / "new", status=2)


def test_real_faces_of_two_framings_train_as_one_set_and_are_audited_by_origin(shared, faces, tmp_path):
    photos = tmp_path / "photos"
    (photos / "val").mkdir(parents=True)
    header, *rows = (shared / "fairface/fairface_label_val.csv").read_text().splitlines()[:81]
    for row in rows:
        shutil.copy(shared / "fairface" / row.partition(",")[0], photos / "val")
    (photos / "fairface_label_val.csv").write_text("\n".join([header, *rows]))
    build(photos, tmp_path / "fair", "--format", "fairface", "--detector", "none")
    moves = written(tmp_path / "f.csv", " ".join(["file,split", *(f"{row.partition(',')[0]},test" for row in rows)]))
    combine([tmp_path / "fair", faces], tmp_path / "both", "--labels", moves)
    measured = ShardSet(tmp_path / "both").manifest.framing.measured
    assert measured.face_ratio > 0.85 and measured.size_spread < 0.12
    cli("train", "--data", tmp_path / "both", "--out", tmp_path / "run", *TINY, "--max-steps", 2, "--by", "origin")
    assert read_json(tmp_path / "run/test/metrics.json")["by"]["origin"]["groups"].keys() == {"fair", "shards"}
