"""Which file a row means, and which split it is in."""

import shutil
import subprocess

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shards.errors import InputError
from tests.support import Program, build, csv_rows, index_of, listed, picture, touch

CSV = ["--format", "csv", "--detector", "none"]


def lay_out(folder, images, tables):
    touch(folder, *images.split())
    for name, text in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace(" ", "\n"))


def usable(items):
    return {item.source: (item.split, *item.labels.values()) for item in items if not item.fault}


SPELLINGS = [
    "{path}",
    "./{path}",
    "{root}/{path}",
    "../faces/{path}",
    "faces/{path}",
    "/kaggle/input/training/other/{path}",
    "C:\\Users\\me\\faces\\{backslashed}",
    "https://example.invalid/x/{quoted}?size=2",
    "{upper}",
    "{stem}",
]


@given(
    st.sets(st.tuples(st.sampled_from(["a", "b", "a b", "é"]), st.integers(0, 3)), min_size=1, max_size=8),
    st.sampled_from(SPELLINGS),
    st.data(),
)
def test_a_row_gets_its_own_file_or_none_however_its_path_is_written(tmp_path_factory, places, spelling, data):
    root = tmp_path_factory.mktemp("paths") / "faces"
    paths = sorted(f"{folder}/x{number}.jpg" for folder, number in places)
    present = data.draw(st.sets(st.sampled_from(paths), min_size=1))
    touch(root, *present)
    rows = [
        spelling.format(
            path=path,
            root=root,
            backslashed=path.replace("/", "\\"),
            quoted=path.replace(" ", "%20"),
            upper=path.upper(),
            stem=path.removesuffix(".jpg"),
        )
        + f",class {path[:-4]}"
        for path in paths
    ]
    (root / "labels.csv").write_text("\n".join(["image_path,label", *rows]), "utf-8")
    assert usable(listed("csv", root)) == {path: ("all", f"class {path[:-4]}") for path in present}


@pytest.mark.parametrize(
    ("images", "table", "expected"),
    [
        ("000001.jpg 000020.png", "id,k 1,a 20.0,b", {"000001.jpg": "a", "000020.png": "b"}),
        ("x/A.jpg x/a.jpg", "file,k x/A.jpg,a x/a.jpg,b", {"x/A.jpg": "a", "x/a.jpg": "b"}),
        ("p/q/1.jpg p/r/2.jpg", "pic_ref,k 1.jpg,a 2.jpg,b", {"p/q/1.jpg": "a", "p/r/2.jpg": "b"}),
        ("a/1.jpg b/1.jpg", "file,path,k 1.jpg,a/1.jpg,a 1.jpg,b/1.jpg,b", {"a/1.jpg": "a", "b/1.jpg": "b"}),
        ("1.jpg m/1.png", "mask,image,k m/1.png,1.jpg,a", {"1.jpg": "a"}),
        ("photos/1.jpg", "file,k D:\\images\\1.jpg,a", {"photos/1.jpg": "a"}),
        ("1.jpg 2.jpg 3.jpg", "image_id,file_name,k 1,2.jpg,a 2,3.jpg,b 3,4.jpg,b", {"2.jpg": "a", "3.jpg": "b"}),
        ("ann/1.jpg cy/7.jpg", "file,k /x/ann/1.jpg,a /x/bob/7.jpg,b", {"ann/1.jpg": "a"}),
        ("p/a.JPG q/a.jpg", "file,k p/a.jpg,a q/a.jpg,b", {"p/a.JPG": "a", "q/a.jpg": "b"}),
        ("1.jpg", '"file";"k" "1";"1.jpg";"a"', {"1.jpg": "a"}),
        ("1.jpg", ",0,1 0,1.jpg,a", {"1.jpg": "a"}),
        ("val/1.jpg", "file,k /x/train/1.jpg,a", {}),
        ("dog/1.jpg", "file,k cat/1.jpg,a", {}),
        ("1.jpg 1.txt 1.jpg.json 1.jpg:Zone.Identifier", "file,k 1,a", {"1.jpg": "a"}),
    ],
)
def test_which_file_a_row_means(tmp_path, images, table, expected):
    lay_out(tmp_path, images, {"labels.csv": table})
    assert {name: label for name, (_, label) in usable(listed("csv", tmp_path)).items()} == expected


@pytest.mark.parametrize("name", ["{folder}/{number}.jpg", "{folder}-{number}"])
def test_many_small_tables_match_as_one_would(tmp_path, name):
    expected = {}
    for folder in range(30):
        rows = {f"{folder}/{name.format(folder=folder, number=number).rpartition('/')[2]}": number for number in (1, 2)}
        expected |= {path.removesuffix(".jpg") + ".jpg": ("all", f"c{number}") for path, number in rows.items()}
        lines = [f"{name.format(folder=folder, number=number)},c{number}" for number in (1, 2)]
        (tmp_path / f"{folder}.csv").write_text("\n".join(["file,k", *lines]))
    touch(tmp_path, *expected)
    assert usable(listed("csv", tmp_path)) == expected


def test_lists_of_different_labels_are_told_apart_by_their_names(tmp_path):
    touch(tmp_path, "1.jpg")
    (tmp_path / "age_labels.txt").write_text("1.jpg 30")
    (tmp_path / "gender_labels.txt").write_text("1.jpg f")
    assert [item.labels for item in listed("csv", tmp_path)] == [{"age": "30", "gender": "f"}]


def test_tables_with_no_images_beside_them_are_refused_as_such(tmp_path):
    lay_out(tmp_path, "", {"train/metadata.csv": "file_name,k 1.jpg,a"})
    assert "the sources hold no images" in build(tmp_path, tmp_path / "set", *CSV, status=2)


def test_a_row_that_fits_two_files_is_refused_beside_both(tmp_path):
    lay_out(tmp_path, "a/1.jpg b/1.jpg b/10.jpg", {"labels.csv": "file,k 1.jpg,a"})
    with pytest.raises(InputError, match=r"line 2: 1\.jpg fits both a/1\.jpg and b/1\.jpg"):
        listed("csv", tmp_path)


TWO = "train/1.jpg test/1.jpg"
BY_FOLDER = {"train/1.jpg": ("train", "a"), "test/1.jpg": ("test", "b")}
FLAT = {"1.jpg": ("train", "a"), "2.jpg": ("test", "b")}


@pytest.mark.parametrize(
    ("images", "tables", "expected"),
    [
        (TWO, {"train/metadata.csv": "file_name,k 1.jpg,a", "test/metadata.csv": "file_name,k 1.jpg,b"}, BY_FOLDER),
        (TWO, {"train.csv": "file,k 1.jpg,a", "test.csv": "file,k 1.jpg,b"}, BY_FOLDER),
        (TWO, {"labels.csv": "file,k,usage 1.jpg,a,train 1.jpg,b,test"}, BY_FOLDER),
        (TWO, {"training_labels.csv": "file,k /training/x/train/1.jpg,a /training/x/test/1.jpg,b"}, BY_FOLDER),
        ("1.jpg 2.jpg", {"labels.csv": "file,k /training/x/train/1.jpg,a /training/x/test/2.jpg,b"}, FLAT),
        (
            "1.jpg 2.jpg 3.jpg",
            {"a.csv": "file,k 1.jpg,a 2.jpg,b 3.jpg,a", "b.csv": "file,split 1.jpg,train 2.jpg,test"},
            FLAT,
        ),
        ("1.jpg 2.jpg", {"a.csv": "file,k 1.jpg,a 2.jpg,b", "b.csv": "file,partition 1.jpg,0 2.jpg,2"}, FLAT),
        ("1.jpg 2.jpg", {"a.csv": "file,k 1.jpg,a 2.jpg,b", "train.txt": "1.jpg", "test.txt": "2.jpg"}, FLAT),
        ("1.jpg 2.jpg", {"a.csv": "file,k 1.jpg,a 2.jpg,b", "TestList.txt": "2.jpg"}, FLAT),
        ("1.jpg 2.jpg", {"train.csv": "file,k,fold 1.jpg,a,0", "holdout.csv": "file,k,fold 2.jpg,b,"}, FLAT),
        ("1.jpg 2.jpg", {"a.csv": "file,k,is_train,is_val,is_test 1.jpg,a,1,0,0 2.jpg,b,0,0,1"}, FLAT),
        (
            "1.jpg 2.jpg",
            {"a.csv": "file,k,fold 1.jpg,a,0 2.jpg,b,1"},
            {"1.jpg": ("fold0", "a"), "2.jpg": ("fold1", "b")},
        ),
        (
            "1.jpg 2.jpg 3.jpg",
            {"a.csv": "file,k,set 1.jpg,a,train 2.jpg,b,test 3.jpg,a,unused"},
            FLAT | {"3.jpg": ("unused", "a")},
        ),
        (
            "train_images/1.jpg test_images/1.jpg",
            {"train.csv": "file,k 1.jpg,a", "test.csv": "file,k 1.jpg,b"},
            {"train_images/1.jpg": ("train", "a"), "test_images/1.jpg": ("test", "b")},
        ),
        (f"{TWO} train/2.jpg", {"test_labels.csv": "file,k 1.jpg,b 2.jpg,b"}, {"test/1.jpg": ("test", "b")}),
        ("1.jpg 2.jpg", {"a.csv": "file,k,is_train 1.jpg,a,True 2.jpg,b,False"}, FLAT),
        ("1.jpg 2.jpg 3.jpg", {"a.csv": "file,k,split 1.jpg,a,train 2.jpg,b,test 3.jpg,a,"}, FLAT),
        (
            "1.jpg 2.jpg 3.jpg",
            {"train.csv": "file,k 1.jpg,a 3.jpg,a", "test.csv": "file,k 2.jpg,b 3.jpg,a", "stats.csv": "k,n a,2"},
            FLAT,
        ),
        (
            "1.jpg 2.jpg",
            {"a.csv": "file,k 1.jpg,a 2.jpg,b", "b.csv": "file,hat,split 1.jpg,x,train 2.jpg,y,test"},
            {"1.jpg": ("train", "a", "x"), "2.jpg": ("test", "b", "y")},
        ),
        (
            "train/1.jpg train/2.jpg",
            {"train.csv": "file,k train/1.jpg,a", "val.csv": "file,k train/2.jpg,b"},
            {"train/1.jpg": ("train", "a"), "train/2.jpg": ("val", "b")},
        ),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_the_users_splits_survive(tmp_path, images, tables, expected):
    lay_out(tmp_path / "training/faces", images, tables)
    assert usable(listed("csv", tmp_path / "training/faces")) == expected


def test_a_few_folders_that_only_sound_like_splits_are_none(tmp_path):
    images = [f"{name}/1.jpg" for name in ("Val_A", "B_Train", "C", "D", "E")]
    lay_out(tmp_path, " ".join(images), {"labels.csv": " ".join(["file,k", *(f"{image},a" for image in images)])})
    assert {item.split for item in listed("csv", tmp_path)} == {"all"}


def test_the_name_of_the_source_has_the_least_say(tmp_path):
    lay_out(tmp_path / "training", TWO, {"labels.csv": "file,k train/1.jpg,a test/1.jpg,b"})
    assert sorted(usable(listed("csv", tmp_path / "training")).values()) == sorted(BY_FOLDER.values())
    lay_out(tmp_path / "test", "1.jpg", {"labels.csv": "file,k 1.jpg,a"})
    assert usable(listed("csv", tmp_path / "test")) == {"test/1.jpg": ("test", "a")}


def test_each_source_folder_and_each_archive_has_its_own_table(tmp_path):
    lay_out(
        tmp_path / "in", TWO, {"train/_classes.csv": "filename,k 1.jpg,a", "test/_classes.csv": "filename,k 1.jpg,b"}
    )
    folders = [tmp_path / "in/train", tmp_path / "in/test"]
    assert usable(listed("csv", *folders)) == usable(listed("csv", tmp_path / "in", labels=folders)) == BY_FOLDER
    for kind in ("zip", "tar", "gztar"):
        archive = tmp_path / shutil.make_archive(tmp_path / kind / "download", kind, tmp_path / "in")
        assert usable(listed("csv", archive)) == BY_FOLDER


def test_a_workbooks_sheets_may_be_the_splits(tmp_path):
    touch(tmp_path, "1.jpg", "2.jpg")
    workbook = openpyxl.Workbook()
    for title, row in {"Train": ["1.jpg", "a"], "Test": ["2.jpg", "b"]}.items():
        sheet = workbook.create_sheet(title)
        sheet.append(["Image", "k"])
        sheet.append(row)
    workbook.save(tmp_path / "labels.xlsx")
    assert usable(listed("csv", tmp_path)) == FLAT


def test_a_merged_cell_labels_all_of_its_rows(tmp_path):
    touch(tmp_path, "1.jpg", "2.jpg")
    workbook = openpyxl.Workbook()
    for row in [["file", "k"], ["1.jpg", "a"], ["2.jpg"]]:
        workbook.active.append(row)
    workbook.active.merge_cells("B2:B3")
    workbook.save(tmp_path / "labels.xlsx")
    assert usable(listed("csv", tmp_path)) == {"1.jpg": ("all", "a"), "2.jpg": ("all", "a")}


def test_split_lists_go_with_any_format_and_give_only_the_split(tmp_path):
    names = [f"{age}_0_0_2017011617452512{age}.jpg.chip.jpg" for age in (25, 30, 35, 70, 80, 90)]
    for number, name in enumerate(names):
        picture(tmp_path / "UTKFace" / name, number)
    lists = {
        "lists/utk_train.csv": f",file,age 0,{names[0]},4 1,gone.jpg,9",
        "lists/utk_test.csv": f",file,age 2,{names[1]},9",
    }
    lay_out(tmp_path, "", lists)
    for number, labels in enumerate([[tmp_path / name for name in lists], [tmp_path / "lists"]]):
        out = tmp_path / str(number)
        build(tmp_path / "UTKFace", out, "--format", "utkface", "--detector", "none", "--labels", *labels)
        assert {(row["split"], row["age"]) for row in index_of(out)} == {("train", 25), ("test", 30)}
        reasons = [row["reason"].partition(":")[0] for row in csv_rows(out / "rejected.csv")]
        assert reasons == ["not listed"] * 4 + ["missing file"]

    lay_out(tmp_path, "in/a/1.jpg in/b/1.jpg", {"val.txt": "b/1.jpg", "notes.txt": "a/1.jpg"})
    found = usable(listed("folder", tmp_path / "in", labels=[tmp_path / "val.txt"]))
    assert found == {"a/1.jpg": ("train", "a"), "b/1.jpg": ("val", "b")}
    with pytest.raises(InputError, match="names no split"):
        listed("folder", tmp_path / "in", labels=[tmp_path / "notes.txt"])


def test_side_files_and_photos_that_no_row_lists_never_fail_a_build(tmp_path):
    for number in range(6):
        picture(tmp_path / f"in/a/{number}.jpg", number)
    side_files = "a/0.jpg:Zone.Identifier a/0.xmp a/0.AAE a/0.jpg.json a/0.txt a/@eaDir/0.jpg a/1.jpg.crdownload"
    lay_out(tmp_path / "in", side_files, {"labels.csv": "file,k a/0.jpg,x"})
    build(tmp_path / "in", tmp_path / "table", *CSV)
    assert [row["source"] for row in csv_rows(tmp_path / "table/rejected.csv")] == [f"a/{n}.jpg" for n in range(1, 6)]
    assert "Rejected: none" in build(tmp_path / "in", tmp_path / "folder", "--format", "folder", "--detector", "none")


def test_a_build_that_lacks_most_of_its_files_stops_before_the_work(tmp_path):
    picture(tmp_path / "in/1.jpg")
    lay_out(tmp_path / "in", "", {"labels.csv": "file,k 1.jpg,a 2.jpg,a 3.jpg,a"})
    assert "2 of the 3 listed images are missing" in build(tmp_path / "in", tmp_path / "set", *CSV, status=2)
    assert not (tmp_path / "set").exists()
    assert "1 faces" in build(tmp_path / "in", tmp_path / "set", *CSV, "--max-rejected", 1)


def test_a_table_labels_several_faces_of_a_photo_that_comes_down_a_pipe(tmp_path):
    picture(tmp_path / "in/1.jpg")
    lay_out(tmp_path, "", {"faces.csv": "file,k,x,y,w,h 1.jpg,a,0,0,9,9 1.jpg,b,12,0,9,9"})
    with subprocess.Popen(["tar", "-cz", "-C", tmp_path / "in", "."], stdout=subprocess.PIPE) as tar:
        flags = ["--format", "csv", "--labels", tmp_path / "faces.csv", "--out", tmp_path / "set"]
        Program(["facetrain", "shards", "build", "/dev/stdin", *flags], stdin=tar.stdout).finish()
    assert [(row["source"], row["k"]) for row in index_of(tmp_path / "set")] == [("1.jpg", "a"), ("1.jpg", "b")]
