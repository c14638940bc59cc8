"""CelebA, IMDB-WIKI, Hugging Face's Parquet, and WebDataset as others write it."""

import datetime
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io

from shards import tar
from shards.errors import InputError
from shards.format import ShardSet
from tests.support import build, contents, csv_rows, index_of, listed, picture

NONE = ["--detector", "none"]
CELEBA = {
    "official": {
        "Anno/list_attr_celeba.txt": "5\n5_o_Clock_Shadow Bald Male \n"
        + "".join(f"00000{n}.jpg {1 if n == 1 else -1:2} -1 {1 if n > 1 else -1:2}\n" for n in range(1, 6)),
        "Anno/identity_CelebA.txt": "".join(f"00000{n}.jpg {n + 70}\n" for n in range(1, 6)),
        "Eval/list_eval_partition.txt": "".join(f"00000{n}.jpg {min(n - 1, 2)}\n" for n in range(1, 6)),
    },
    "kaggle": {
        "list_attr_celeba.csv": "image_id,5_o_Clock_Shadow,Bald,Male\n"
        + "".join(f"00000{n}.jpg,{1 if n == 1 else -1},-1,{1 if n > 1 else -1}\n" for n in range(1, 6)),
        "list_bbox_celeba.csv": "image_id,x_1,y_1,width,height\n000001.jpg,95,71,226,313\n",
        "list_eval_partition.csv": "image_id,partition\n"
        + "".join(f"00000{n}.jpg,{min(n - 1, 2)}\n" for n in range(1, 6)),
    },
}


def celeba(folder, copy):
    for name, text in CELEBA[copy].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, newline="\r\n")
    images = folder / "img_align_celeba" / ("img_align_celeba" if copy == "kaggle" else "")
    for number in (1, 2):
        picture(images / f"00000{number}.jpg", number)
    return images


@pytest.mark.parametrize("gives_images_alone", [False, True])
@pytest.mark.parametrize("copy", CELEBA)
def test_celeba_with_only_some_of_its_images(tmp_path, copy, gives_images_alone):
    images = celeba(tmp_path / "in", copy)
    build(images if gives_images_alone else tmp_path / "in", tmp_path / "set", "--format", "celeba")
    columns = ["split", "identity", "5_o_clock_shadow", "bald", "male"]
    people = ["71", "72"] if copy == "official" else [None, None]
    assert [[row[name] for name in columns] for row in index_of(tmp_path / "set")] == [
        ["train", people[0], "yes", "no", "no"],
        ["val", people[1], "no", "no", "yes"],
    ]
    assert len(csv_rows(tmp_path / "set/rejected.csv")) == 3


def test_a_web_page_under_celebas_name_is_called_so(tmp_path):
    celeba(tmp_path, "official")
    (tmp_path / "Anno/identity_CelebA.txt").write_text("<!DOCTYPE html><html><head><title>Quota exceeded")
    with pytest.raises(InputError, match=r"identity_CelebA\.txt is a web page"):
        listed("celeba", tmp_path)


def test_imdb_wiki_keeps_single_clear_faces_with_their_ages_and_no_names(tmp_path):
    def day(*date):
        return datetime.date(*date).toordinal() + 366

    rows = [  # Born, gender, name, the face's score and the second face's.
        (day(1980, 6, 30), 1, "Zed Quux", 3.0, np.nan),
        (day(1980, 7, 1), 0, "Yan Quux", 1.0, np.nan),
        (day(1990, 1, 1), 1, "Zed Quux", 2.0, np.nan),
        (day(1980, 1, 1), 1, "a", -np.inf, np.nan),
        (day(1980, 1, 1), 1, "a", 3.0, 2.0),
        (day(1980, 1, 1), 1, "a", 0.9, np.nan),
        (day(1980, 1, 1), np.nan, "a", 3.0, np.nan),
        (day(1880, 1, 1), 1, "a", 3.0, np.nan),
    ]
    born, gender, names, score, second = zip(*rows, strict=True)
    paths = [f"0{number}/x.jpg" for number in range(len(rows))]
    corners = np.empty(len(rows), object)
    for number, path in enumerate(paths):
        picture(tmp_path / "wiki" / path, number)
        corners[number] = np.array([3.0, 5.0, 13.0, 15.0])
    struct = {"dob": born, "photo_taken": [2010] * len(rows), "gender": gender, "face_location": corners}
    struct |= {"full_path": np.array(paths, object), "name": np.array(names, object)}
    scipy.io.savemat(tmp_path / "wiki/wiki.mat", {"wiki": struct | {"face_score": score, "second_face_score": second}})

    build(tmp_path / "wiki", tmp_path / "set", "--format", "imdb-wiki", "--detector", "boxes")
    found = sorted(index_of(tmp_path / "set"), key=lambda row: row["source"])
    assert [(row["age"], row["gender"], row["box"]) for row in found] == [
        (age, sex, [2, 4, 10, 10]) for age, sex in [(30, "male"), (29, "female"), (20, "male")]
    ]
    assert found[0]["identity"] == found[2]["identity"] != found[1]["identity"]
    assert len({row["reason"] for row in csv_rows(tmp_path / "set/rejected.csv")}) == 5
    assert not any(b"quux" in (tmp_path / "set" / name).read_bytes().lower() for name in contents(tmp_path / "set"))


def test_hugging_faces_parquet_keeps_its_splits_and_class_names(tmp_path):
    features = {"pic": {"_type": "Image"}, "age": {"names": ["old", "NA", "young"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    (tmp_path / "in/data").mkdir(parents=True)
    for number, split in enumerate(["train", "validation"]):
        jpegs = [picture(tmp_path / "one.jpg", [number, row]).read_bytes() for row in range(3)]
        images = [{"bytes": jpeg, "path": path} for jpeg, path in zip(jpegs, [None, "a.jpg", "a.jpg"], strict=True)]
        table = pa.table(
            {"pic": [*images, None], "age": [2, 1, -1, 0], "years": [20.0, None, 31.0, 1.0]}, metadata=metadata
        )
        pq.write_table(table, tmp_path / f"in/data/{split}-00000-of-00001.parquet", row_group_size=2)

    build(tmp_path / "in", tmp_path / "set", "--format", "parquet", *NONE)
    assert {(row["split"], row["age"], row["years"]) for row in index_of(tmp_path / "set")} == {
        (split, *labels) for split in ("train", "validation") for labels in [("young", 20), ("NA", None), (None, 31)]
    }
    assert ShardSet(tmp_path / "set").manifest.labels["age"].classes == ["old", "NA", "young"]
    assert [row["reason"] for row in csv_rows(tmp_path / "set/rejected.csv")] == [
        "missing file: its row holds no image"
    ] * 2

    cut = tmp_path / "in/data/train-00000-of-00001.parquet"
    cut.write_bytes(cut.read_bytes()[:-20])
    assert "cut short" in build(tmp_path / "in", tmp_path / "cut", "--format", "parquet", status=2)


BOOKKEEPING = {
    "url": "http://example.invalid/0.jpg",
    "key": "0",
    "status": "success",
    "width": 9,
    "height": 9,
    "exif": "{}",
}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"s0.input.jpg": "", "s0.label.cls": "3", "s0.gender": "f\n", "s0.txt": "a caption"},
            [{"label": "3", "gender": "f"}],
        ),
        ({"s0.jpg": "", "s1.jpg": "", "s1.cls": "1", "s0.cls": "0"}, [{"class": "0"}, {"class": "1"}]),
        ({"a.0.jpg": "", "a.0.cls": "0", "a.1.jpg": "", "a.1.cls": "1"}, [{"class": "0"}, {"class": "1"}]),
        ({"0.jpg": "", "0.json": json.dumps({**BOOKKEEPING, "caption": "x", "gender": "f"})}, [{"gender": "f"}]),
        ({"0.mask.png": "", "0.depth.png": "", "0.rgb.jpg": "", "0.meta.json": '{"hat": "a"}'}, [{"hat": "a"}]),
    ],
    ids=["named fields", "unsorted", "dots in keys", "img2dataset", "side images"],
)
def test_webdatasets_as_others_write_them(tmp_path, files, expected):
    members = (tar.member(name, text.encode()) for name, text in files.items())
    (tmp_path / "a.tar").write_bytes(b"".join(members) + bytes(tarfile.RECORDSIZE))
    assert [item.labels for item in listed("webdataset", tmp_path) if not item.fault] == expected
