"""What a table's columns and cells are taken for, in every format."""

import csv
import json
import tarfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_train.data.index import FaceIndex
from dist_train.data.labels import LabelColumn
from shards import tar
from shards.errors import InputError
from shards.format import ShardSet
from tests.support import build, index_of, listed, picture, reader, touch

CSV = ["--format", "csv", "--detector", "none"]


def read(folder, text, **settings):
    """The inputs of a table whose rows are about 0.jpg, 1.jpg and so on, and which lacks its first column."""
    header, *rows = text.split("\n")
    touch(folder, *(f"{number}.jpg" for number in range(len(rows))))
    lines = [f"file,{header}", *(f"{number}.jpg,{row}" for number, row in enumerate(rows))]
    (folder / "labels.csv").write_text("\n".join(lines), "utf-8")
    return listed("csv", folder, **settings)


def save_as(kind, folder, records):
    """Write the records as a dataset, and return its format."""
    columns = list(records[0])
    if kind == "tar":
        members = [
            tar.member(record["file"], b"x") + tar.member(record["file"][:-3] + "json", json.dumps(record).encode())
            for record in records
        ]
        (folder / "data.tar").write_bytes(b"".join(members) + bytes(tarfile.RECORDSIZE))
        return "webdataset"
    touch(folder, *(record["file"] for record in records))
    path = folder / f"labels.{kind}"
    if kind == "csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([columns, *(record.values() for record in records)])
    elif kind == "jsonl":
        path.write_text("\n".join(map(json.dumps, records)))
    elif kind == "json":
        path.write_text(json.dumps(records, indent=1))
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    else:
        workbook = openpyxl.Workbook()
        for row in [["Our faces"], [], columns, *(list(record.values()) for record in records)]:
            workbook.active.append(row)
        workbook.create_sheet("Notes").append(["Labelled in May"])
        workbook.save(path)
    return "csv"


AGES = {25.0: "25", 30.5: "30.5", 71: "71", -1: None, None: None}
GENDERS = {"F": "F", "M": "M", "-1": None, "nan": None, "<NA>": None, "N/A": None, "": None}


@given(
    st.sampled_from(["csv", "jsonl", "json", "parquet", "xlsx", "tar"]),
    st.lists(st.tuples(st.sampled_from(list(AGES)), st.sampled_from(list(GENDERS)), st.booleans()), max_size=5),
)
def test_values_mean_the_same_in_every_format(tmp_path_factory, kind, rows):
    rows = [(25.0, "F", True), *rows]
    records = [{"file": f"{n}.jpg", "age": a, "gender": g, "hat": h} for n, (a, g, h) in enumerate(rows)]
    folder = tmp_path_factory.mktemp(kind)
    expected = [{"age": AGES[age], "gender": GENDERS[gender], "hat": str(hat)} for age, gender, hat in rows]
    found = [item.labels for item in listed(save_as(kind, folder, records), folder)]
    assert found == [{name: value for name, value in labels.items() if value} for labels in expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("bald,young\n1,-1\n-1,-1", [{"bald": "1", "young": "-1"}, {"bald": "-1", "young": "-1"}]),
        ("sex,hat\n0,a\n1,a\n-1,a", [{"sex": "0", "hat": "a"}, {"sex": "1", "hat": "a"}, {"hat": "a"}]),
        ("yaw\n-1\n-30\n12", [{"yaw": "-1"}, {"yaw": "-30"}, {"yaw": "12"}]),
        ("RealAge,X\n30,1\n-999,2\n41,3", [{"realage": "30"}, {}, {"realage": "41"}]),
        ("age,hat\n1,a\n-1,a", [{"age": "1", "hat": "a"}, {"hat": "a"}]),
        ("age,hat\n34,a\nNone,a\n?,a", [{"age": "34", "hat": "a"}, {"hat": "a"}, {"hat": "a"}]),
        ("yaw,sex\n−2.5,male\n１２,male.\n3,male", [{"yaw": yaw, "sex": "male"} for yaw in ("-2.5", "12", "3")]),
        ("age\n20-29\n9-Mar\nOct-19", [{"age": "20-29"}, {"age": "3-9"}, {"age": "10-19"}]),
        ("Adult,Child\n1,0\n0,1", [{"class": "Adult"}, {"class": "Child"}]),
        (
            "race_White,race_East Asian,sex_F,sex_M,hat\nTrue,False,0,1,1\nFalse,True,1,0,1\nTrue,False,1,0,0",
            [
                {"race": "White", "sex": "M", "hat": "1"},
                {"race": "East Asian", "sex": "F", "hat": "1"},
                {"race": "White", "sex": "F", "hat": "0"},
            ],
        ),
        ("hat,tie\n1,0\n0,0\n0,1", [{"hat": "1", "tie": "0"}, {"hat": "0", "tie": "0"}, {"hat": "0", "tie": "1"}]),
        ("birthday,taken,url,width,height,id,hat\n1980-01-02,02/03/2001,http://a/b,9,9,7,a", [{"hat": "a"}]),
        ("size,source\nbig,web", [{"size_label": "big", "source_label": "web"}]),
    ],
    ids=lambda value: value.partition("\n")[0] if isinstance(value, str) else "",
)
def test_what_the_cells_mean(tmp_path, text, expected):
    assert [item.labels for item in read(tmp_path, text)] == expected


@pytest.mark.parametrize(
    "text",
    [
        "x,y,w,h\n10,20,30,40",
        "x_min,y_min,x_max,y_max,head_yaw\n10,20,40,60,-3.5",
        "width,height,xmin,ymin,xmax,ymax\n640,480,10,20,40,60",
        "person_x0,person_y0,person_x1,person_y1,face_x0,face_y0,face_x1,face_y1\n1,1,99,99,10,20,40,60",
        "X1,Y1,X2,Y2\n10.2,20,40.2,60",
        "left,top,right,bottom\n10,20,40,60",
        "bbox_left,bbox_top,bbox_width,bbox_height\n10,20,30,40",
        "xtl,ytl,xbr,ybr\n10,20,40,60",
        "faceRectangle\n\"{'top': 20, 'left': 10, 'height': 40, 'width': 30}\"",
        "bbox\n\"{'xmax': 40, 'xmin': 10, 'ymax': 60, 'ymin': 20}\"",
        'box\n"[(10, 20) (40, 60)]"',
        "x_center,y_center,width,height\n25,40,30,40",
        "region\n\"{'x': 10, 'y': 20, 'w': 30, 'h': 40}\"",
    ],
    ids=lambda text: text[:20],
)
def test_boxes_under_their_usual_names(tmp_path, text):
    (item,) = read(tmp_path, text.replace("\n", ",kind\n") + ",a")
    assert item.box == (10, 20, 30, 40)
    assert item.labels.keys() <= {"kind", "head_yaw"}
    assert reader("csv", tmp_path).detector == "boxes"


def test_mivolos_rows_are_people_and_one_with_no_face_takes_no_others_box(tmp_path):
    touch(tmp_path, "a.jpg")
    rows = ["a.jpg,30,M,1,1,9,9", "a.jpg,-1,-1,11,1,19,9", "a.jpg,20,F,-1,-1,-1,-1", "a.jpg,41,-1,21,1,29,9"]
    (tmp_path / "lagenda.csv").write_text("\n".join(["img_name,age,gender,face_x0,face_y0,face_x1,face_y1", *rows]))
    assert [(item.box, item.labels, bool(item.fault)) for item in listed("csv", tmp_path)] == [
        ((1, 1, 8, 8), {"age": "30", "gender": "M"}, False),
        ((11, 1, 8, 8), {}, True),
        (None, {"age": "20", "gender": "F"}, False),
        ((21, 1, 8, 8), {"age": "41"}, False),
    ]


def test_a_table_without_boxes_labels_the_face_that_another_has_boxed(tmp_path):
    (tmp_path / "boxes.csv").write_text("file,x,y,w,h\n0.jpg,1,2,3,4")
    assert [(item.box, item.labels) for item in read(tmp_path, "hat\na")] == [((1, 2, 3, 4), {"hat": "a"})]


def test_columns_overrules_every_guess(tmp_path):
    text = "who,part,a,b,c,d,age,size_cm,pose,url,hat\nann,x,1,2,11,22,30,170,-1,u,a\nbo,y,1,2,11,22,31,180,0,v,a"
    roles = "identity=who split=part corners=a,b,c,d label=age,url number=size_cm signed=pose ignore=hat".split()  # noqa: SIM905
    first, _ = read(tmp_path, text, columns=roles)
    assert (first.identity, first.split, first.box) == ("ann", "x", (1, 2, 10, 20))
    assert first.labels == {"age": "30", "size_cm": "170", "pose": "-1", "url": "u"}
    labels = reader("csv", tmp_path, columns=roles).labels
    assert (labels["age"].numeric, labels["size_cm"].numeric) == (False, True)
    for pair, says in {"file": "ROLE=COLUMN", "flie=a": "no role", "file=z": "no column 'z'"}.items():
        with pytest.raises(InputError, match=says):
            reader("csv", tmp_path, columns=[pair])


def test_a_one_hot_column_that_is_asked_for_by_name_stays_a_label(tmp_path):
    assert [item.labels for item in read(tmp_path, "a,b\n1,0\n0,1", keep_labels=["b"])] == [{"b": "0"}, {"b": "1"}]


def test_numbers_are_stored_as_numbers(tmp_path):
    for number in range(3):
        picture(tmp_path / f"in/{number}.jpg", number)
    (tmp_path / "in/labels.csv").write_text("file;age;score;grade\n0.jpg;9;0,5;1\n1.jpg;30,0;2;2\n2.jpg;;-7,25;1")
    assert "age (main), a number" in build(tmp_path / "in", tmp_path / "set", *CSV)
    rows = sorted(index_of(tmp_path / "set"), key=lambda row: row["source"])
    assert [(row["age"], row["score"], row["grade"]) for row in rows] == [
        (9, 0.5, "1"),
        (30, 2, "2"),
        (None, -7.25, "1"),
    ]
    with tarfile.open(tmp_path / "set" / rows[0]["shard"]) as shard:
        assert json.load(shard.extractfile(f"{rows[0]['key']}.json"))["labels"] == {
            "age": 9,
            "score": 0.5,
            "grade": "1",
        }
    manifest = ShardSet(tmp_path / "set").manifest
    assert {name: info.numeric for name, info in manifest.labels.items()} == {
        "age": True,
        "score": True,
        "grade": False,
    }
    assert manifest.summary.numbers["age"]["all"] == {"count": 2, "lowest": 9, "median": 19.5, "highest": 30}


def test_a_number_may_have_more_values_than_a_label_has_classes(tmp_path):
    jpeg = picture(tmp_path / "one.jpg").read_bytes()
    samples = (
        tar.member(f"{n}.jpg", jpeg) + tar.member(f"{n}.json", json.dumps({"yaw": n / 7, "hat": "ab"[n % 2]}).encode())
        for n in range(1_100)
    )
    (tmp_path / "a.tar").write_bytes(b"".join(samples) + bytes(tarfile.RECORDSIZE))
    build(tmp_path / "a.tar", tmp_path / "set", "--format", "webdataset", "--detector", "none")
    index = FaceIndex(ShardSet(tmp_path / "set"))
    assert sorted(LabelColumn(index, "yaw").numbers) == pytest.approx([n / 7 for n in range(1_100)])
    assert LabelColumn(index, "yaw").classes[:2] == ["0 to 20", "20 to 40"]


def test_a_dry_run_says_how_each_column_is_understood_and_writes_nothing(tmp_path):
    read(tmp_path, "sex,age,url,person,set\nM,25,http://a,ann,train\n-1,40,http://b,bo,test")
    said = " ".join(build(tmp_path, tmp_path / "set", "--format", "csv", "--dry-run").split())
    for line in [
        "sex a label with 1 class: M; -1 is unknown",
        "age a number, from 25 to 40",
        "url not used: bookkeeping",
        "person the identity",
        "Splits: train 1, test 1, from the split column",
    ]:
        assert line in said
    assert not (tmp_path / "set").exists()
