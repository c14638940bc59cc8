from collections import Counter

import pytest
import webdataset

from shards.datasets._labels import ETHNICITY
from shards.errors import InputError
from shards.format import ShardSet
from shards.sources import Member
from tests.support import build, csv_rows, index_of, listed, picture, reader

NONE = ["--detector", "none"]


def by_ethnicity(annotations, split):
    counts = Counter(annotation.labels.get("ethnicity") for annotation in annotations if annotation.split == split)
    return [counts[name] for name in ETHNICITY.classes]


def test_vmers_label_files_give_the_published_counts(shared):
    vmer = reader("vmer", labels=[shared / "vmer", shared / "vggface2"])
    assert by_ethnicity(vmer.people.values(), "train") == [712, 533, 6_855, 530]
    assert by_ethnicity(vmer.people.values(), "test") == [34, 62, 380, 24]
    names = (shared / "vggface2/test_list.txt").read_text().split()
    annotations = [vmer.describe(Member(name, "", 0, b"", 0, inner=name)) for name in names]
    assert by_ethnicity(annotations, "test") == [10_699, 18_751, 130_942, 9_004]
    assert list(vmer.people["n006003"].labels) == ["gender"]


def test_fairfaces_label_files_give_the_counts_by_class(shared):
    annotations = listed("fairface", shared / "fairface")
    assert by_ethnicity(annotations, "train") == [895, 1_524, 2_724, 857]
    assert by_ethnicity(annotations, "val") == [242, 395, 676, 187]


def test_adiences_fold_files_give_the_counts_by_fold(shared):
    annotations = listed("adience", labels=[shared / "adience"])
    assert (len(annotations), len({annotation.identity for annotation in annotations})) == (19_370, 168)
    folds = Counter(annotation.split for annotation in annotations if annotation.labels.get("age_group"))
    assert folds == {"fold0": 4_377, "fold1": 3_092, "fold2": 3_285, "fold3": 2_963, "fold4": 3_676}


def test_fairface_saved_by_excel_is_read_as_it_was(shared):
    clean, saved = (
        listed("fairface", labels=[shared / path]) for path in ("fairface", "messy/fairface_val_saved_by_excel.csv")
    )
    assert len(saved) == 40
    assert all(annotation in clean for annotation in saved)


def test_the_other_messy_files_are_refused_by_line_and_cause(shared):
    with pytest.raises(InputError, match=r"resaved\.csv, line \d+: flag is '[mf]'"):
        reader("vggface2", labels=[shared / "messy/identity_meta_resaved.csv"])
    with pytest.raises(InputError, match=r"tag\.xml, line \d+: <\w+> is not closed"):
        reader("vmer", labels=[shared / "messy/vmer_unclosed_tag.xml"])


@pytest.mark.parametrize(
    ("xml", "says"),
    [
        (
            "<xml>\n<subject><id>n000001</id><ethnicity>7</ethnicity></subject></xml>",
            "line 2: n000001 has the ethnicity '7'",
        ),
        ("<xml><subject><id>n000001</id>", "still open"),
        ("<!DOCTYPE x [<!ENTITY a 'b'>]><xml/>", "entity"),
        ("<xml/>", "holds no <subject>"),
    ],
)
def test_bad_xml_is_refused_with_its_cause(tmp_path, xml, says):
    (tmp_path / "labels.xml").write_text(xml)
    with pytest.raises(InputError, match=says):
        reader("vmer", labels=[tmp_path / "labels.xml"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("loose_bb_test.csv", 'NAME_ID,X,Y,W,H\n"n000001/0001_01",6,5,10,12\n'),
        ("test.detected.csv", "0,0,n000001/0001_01.jpg,0,6,5,10,12,more\n"),
    ],
)
def test_vggface2_with_its_own_boxes(tmp_path, name, text):
    for number in (1, 2):
        picture(tmp_path / f"in/test/n000001/000{number}_01.jpg", number)
    (tmp_path / "in/identity_meta.csv").write_text(
        'Class_ID, Name, Sample_Num, Flag, Gender\nn000001, "A,_B", 2, 0, f\n'
    )
    (tmp_path / name).write_text(text)
    build(tmp_path / "in", tmp_path / "set", "--format", "vggface2", "--detector", "boxes", "--labels", tmp_path / name)
    assert [(row["box"], row["gender"], row["crop_size"]) for row in index_of(tmp_path / "set")] == [
        ([6, 5, 10, 12], "female", 18)
    ]
    assert [row["reason"] for row in csv_rows(tmp_path / "set/rejected.csv")] == ["no box"]


def test_adience_under_its_real_names(tmp_path):
    rows = ["1@N0\ta_o.jpg\t1\t(25, 32)\tf", "1@N0\ta_o.jpg\t2\t35\tm", "1@N0\ta_o.jpg\t1\t(25, 32)\tf"]
    rows += ["2@N0\tb_o.jpg\t1\tNone\tu", "2@N0\tc_o.jpg\t1\t(0, 2)\t", "2@N0\tgone.jpg\t1\t(0, 2)\tm"]
    faces = [("1@N0", "1.a_o"), ("1@N0", "2.a_o"), ("2@N0", "1.b_o"), ("2@N0", "1.c_o")]
    for number, (user, face) in enumerate(faces):
        picture(tmp_path / f"in/faces/{user}/coarse_tilt_aligned_face.{face}.jpg", number)
    (tmp_path / "in/fold_3_data.txt").write_text("\n".join(["user_id\toriginal_image\tface_id\tage\tgender", *rows]))
    build(tmp_path / "in", tmp_path / "set", "--format", "adience")
    found = {(row["split"], row["identity"], row["age_group"], row["gender"]) for row in index_of(tmp_path / "set")}
    assert found == {
        ("fold3", "1@N0", "25-32", "female"),
        ("fold3", "1@N0", None, "male"),
        ("fold3", "2@N0", "0-2", None),
    }
    assert [row["reason"] for row in csv_rows(tmp_path / "set/rejected.csv")] == [
        "repeated row",
        "no label: its row gives none",
        "missing file",
    ]
    picture(tmp_path / "in/aligned/1@N0/landmark_aligned_face.1.a_o.jpg")
    assert "fits both" in build(tmp_path / "in", tmp_path / "twice", "--format", "adience", status=2)


def test_utkface_with_its_oddities(tmp_path):
    expected = {
        "9_0_2_20170116174525125.jpg.chip.jpg": (9, "male", "Asian", "East Asian"),
        "39_1_20170116174525125.jpg.chip.jpg": (39, "female", None, None),
        "24_0_1_20170116220224657 .jpg.chip.jpg": (24, "male", "Black", "African American"),
        "55_1_4_2017011623235738jpg.chip.jpg": (55, "female", "Others", None),
        "100_1_0_201701161745251251.jpg": (100, "female", "White", "Caucasian Latin"),
    }
    for number, name in enumerate([*expected, "holiday.jpg"]):
        picture(tmp_path / "in" / name, number)
    build(tmp_path / "in", tmp_path / "set", "--format", "utkface", *NONE)
    rows = index_of(tmp_path / "set")
    assert {row["source"]: (row["age"], row["gender"], row["race"], row["ethnicity"]) for row in rows} == expected
    assert ShardSet(tmp_path / "set").manifest.labels["age"].classes == ["9", "24", "39", "55", "100"]


def test_a_table_as_people_type_it(tmp_path):
    for number in range(6):
        picture(tmp_path / f"photos/in/{number}.jpg", number)
    lines = [
        "My faces;;",
        "",
        "Path;Hair Colour;Split;Identity",
        "in\\0.jpg; Red ;Train;Ann",
        "./in/1.jpg;red;train;ann",
    ]
    lines += [f"{tmp_path}/photos/in/2.jpg;Red;TEST;", ";;;", "photos/in/3.jpg;Grisé;train;", "IN/4.JPG;Red;train;"]
    (tmp_path / "photos/labels.csv").write_bytes("\r\n".join(lines).encode("cp1252"))
    build(tmp_path / "photos", tmp_path / "set", "--format", "csv", *NONE)
    assert {
        row["source"]: (row["hair_colour"], row["split"], row["identity"]) for row in index_of(tmp_path / "set")
    } == {
        "in/0.jpg": ("Red", "train", "ann"),
        "in/1.jpg": ("Red", "train", "ann"),
        "in/2.jpg": ("Red", "test", None),
        "in/3.jpg": ("Grisé", "train", None),
        "in/4.jpg": ("Red", "train", None),
    }
    assert [row["source"] for row in csv_rows(tmp_path / "set/rejected.csv")] == ["in/5.jpg"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("file,kind,split\n1.jpg,a,../up", "split '../up'"),
        ("file,kind,x,y\n1.jpg,a,1,2", "x, y, w and h"),
        ("file,kind,x,y,w,h\n1.jpg,a,1,2,wide,4", "line 2: the box"),
        ("file,kind,x,y,w,h\n1.jpg,a,1,2,9,9\n1.jpg,b,9,9,9,9", "--detector boxes"),
        ("file,kind,\n1.jpg,big, red", "3 cells under 2 columns"),
        ('file,kind,x,y,w,h\n1.jpg,a,"1,200",2,9,9', "thousands or a fraction"),
        ("file,kind\n", "no rows"),
        ("file,kind\n1.jpg,a\n1.jpg,b", "conflicting rows"),
        ("file,code\n" + "".join(f"{n}.jpg,{n}\n" for n in range(1_001)), "1,001 different values"),
        ("sample,kind\nx,a", "Its columns are: sample, kind. Rename one to `file`"),
        ("file,kind\n2.jpg,a", "line 2: no file fits 2.jpg; the nearest file is 1.jpg"),
        ("file,kind,x,y,w,h\n1.jpg,a,0.1,0.2,0.5,0.5", "shares of the image"),
        ('file,kind,bbox\n1.jpg,a,"[1, 2, 9, 9]"', "--columns box=bbox or --columns corners=bbox"),
        ("file,age\n" + "1.jpg,30\n" * 30 + "1.jpg,3O", "line 32: age is '3O' among numbers"),
        ("1.jpg,10,10,20,20,a", "columns 2,3,4,5 may be a box"),
        ("", "has no rows"),
        ("<!DOCTYPE html><html>", "a web page"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, says):
    picture(tmp_path / "photos/1.jpg")
    (tmp_path / "photos/labels.csv").write_text(text)
    assert says in build(tmp_path / "photos", tmp_path / "set", "--format", "csv", *NONE, status=2)


def test_someone_elses_tars_keep_their_labels(tmp_path):
    (tmp_path / "in").mkdir()
    for shard, name in enumerate(["faces-train-000", "faces-val-000"]):
        with webdataset.TarWriter(str(tmp_path / f"in/{name}.tar")) as writer:
            for number in range(2):
                jpeg = picture(tmp_path / "one.jpg", [shard, number]).read_bytes()
                writer.write({"__key__": str(number), "jpg": jpeg, "cls": 7 + number, "json": {"smiling": bool(shard)}})
            writer.write({"__key__": "lost", "cls": 1})
    build(tmp_path / "in", tmp_path / "set", "--format", "webdataset", *NONE)
    assert {(row["split"], row["class"], row["smiling"]) for row in index_of(tmp_path / "set")} == {
        (split, number, smiling) for split, smiling in (("train", "False"), ("val", "True")) for number in "78"
    }
    assert len(csv_rows(tmp_path / "set/rejected.csv")) == 2


def test_our_own_shards_can_be_a_source(shard_set, tmp_path):
    build(shard_set, tmp_path / "set", "--format", "webdataset", *NONE)
    before, after = (
        {(row["checksum"], row["accessory"], row["identity"], row["split"]) for row in index_of(folder)}
        for folder in (shard_set, tmp_path / "set")
    )
    assert before == after


def test_a_tables_boxes_are_used_by_default_and_two_faces_of_a_photo_are_no_duplicates(tmp_path):
    picture(tmp_path / "photos/1.jpg")
    (tmp_path / "photos/labels.csv").write_text("file,side,x,y,w,h\n1.jpg,left,0,0,9,9\n1.jpg,right,12,0,9,9\n")
    assert "duplicates.csv" not in build(tmp_path / "photos", tmp_path / "set", "--format", "csv")
    assert not csv_rows(tmp_path / "set/duplicates.csv")
    assert [(row["side"], row["box"][0]) for row in index_of(tmp_path / "set")] == [("left", 0), ("right", 12)]


def test_several_tables_give_their_splits_and_join_their_labels(tmp_path):
    for number in range(3):
        picture(tmp_path / f"photos/{number}.jpg", number)
    tables = {"train_age": "file,age\n0.jpg,≥60\n1.jpg,NA", "train_hat": "file,hat\n0.jpg,Cap\n1.jpg,cap\n1.jpg,CAP"}
    for name, text in {**tables, "test": "file,age\n2.jpg,½"}.items():
        (tmp_path / f"photos/{name}.csv").write_text(text, "utf-8")
    build(tmp_path / "photos", tmp_path / "set", "--format", "csv", *NONE)
    found = {(row["split"], row["age"], row["hat"] and row["hat"].lower()) for row in index_of(tmp_path / "set")}
    assert found == {("train", "≥60", "cap"), ("train", None, "cap"), ("test", "½", None)}


def test_a_stray_file_does_not_take_a_missing_ones_label(tmp_path):
    for number, name in enumerate(["0.jpg", "old/1.jpg"]):
        picture(tmp_path / "photos" / name, number)
    (tmp_path / "photos/labels.csv").write_text("file,kind\n0.jpg,a\n1.jpg,b\n")
    said = build(tmp_path / "photos", tmp_path / "set", "--format", "csv", *NONE)
    assert "no file fits 1.jpg; the nearest file is old/1.jpg" in said
    assert [row["source"] for row in index_of(tmp_path / "set")] == ["0.jpg"]


def test_tars_named_one_by_one_keep_their_folders_splits_and_masks_are_no_faces(tmp_path):
    tars = [tmp_path / split / "00000.tar" for split in ("train", "test")]
    for number, path in enumerate(tars):
        jpeg = picture(path.with_suffix(".jpg"), number).read_bytes()
        with webdataset.TarWriter(str(path)) as writer:
            writer.write({"__key__": "0", "a.png": jpeg + b"mask", "jpg": jpeg, "cls": number})
    build(tars, tmp_path / "set", "--format", "webdataset", *NONE)
    assert [(row["split"], row["source"]) for row in index_of(tmp_path / "set")] == [
        (split, f"{split}/00000/0.jpg") for split in ("test", "train")
    ]
