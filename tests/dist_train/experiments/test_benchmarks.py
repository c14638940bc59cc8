"""The public benchmarks: from a dataset as it was downloaded to a table beside the published figures."""

import shutil
import statistics

import pytest

from tests.support import TINY, blob, build, cli, contents, csv_rows, read_json, save

pytestmark = pytest.mark.usefixtures("runs_in_this_process")
QUICK = [*TINY, "--max-steps", 2]


@pytest.fixture
def utkface(tmp_path):
    """40 training and 12 test images, 3 of which are copies of training ones. CORAL's lists lie beside the folder."""
    lists = {"train": [",file,age"], "test": [",file,age"]}
    for number in range(55):
        age = 21 + number % 40
        name = f"{age}_{number % 2}_0_201701161745251{number:02}.jpg.chip.jpg"
        save(blob(number - 40 if 40 <= number < 43 else number), tmp_path / "utkface/UTKFace" / name)
        if number < 52:
            lists["train" if number < 40 else "test"].append(f"{number},{name},{age - 21}")
    (tmp_path / "coral").mkdir()
    for split, lines in lists.items():
        (tmp_path / f"coral/utk_{split}.csv").write_text("\n".join(lines))
    return tmp_path / "utkface"


def test_utkface_is_scored_whole_and_without_copies_beside_the_published_figures(utkface, tmp_path):
    out = tmp_path / "out"
    command = ["experiment", "utkface-age", "--data", utkface, "--out", out, *QUICK]
    assert "would first be built" in cli(*command, "--dry-run") and not out.exists()
    said = cli(*command)
    (row,) = csv_rows(out / "tables/results.csv")
    scores = read_json(out / "runs" / row["folder"] / "test/metrics.json")
    assert (int(row["images"]), scores["n"]) == (12, 9)
    assert (float(row["MAE"]), float(row["without copies"])) == (scores["with_seen"]["mae"], scores["mae"])
    assert [float(row["MAE low"]), float(row["MAE high"])] == scores["with_seen"]["mae_interval"]
    assert float(row["worst class"]) == max(band["mae"] or 0 for band in scores["per_class"].values())
    assert "CORAL 5.47" in said and "`train` split of `utkface` has 40 images here, and 13,147 as published." in said
    assert "could not be scored" not in said

    before = contents(out / "runs" / row["folder"])
    assert "1 of 2 runs are still to do" in cli(*command, "--grid", "seed=0,1")
    assert contents(out / "runs" / row["folder"]) == before
    assert [row["seed"] for row in csv_rows(out / "tables/results.csv")] == ["0", "1", "mean"]


def test_without_its_split_a_benchmark_is_refused_with_the_remedy(utkface, tmp_path, empty_cache, monkeypatch):
    def offline(*_):
        raise OSError

    monkeypatch.setattr("pooch.retrieve", offline)
    lists = sorted(shutil.move(tmp_path / "coral", tmp_path / "far/away").iterdir())
    command = ["experiment", "utkface-age", "--out", tmp_path / "out", *QUICK, "--dry-run", "--data"]
    assert "utk_train.csv, which could not be downloaded" in cli(*command, utkface, status=2)
    assert "would first be built" in cli(*command, utkface, "--labels", *lists)
    assert "does not exist" in cli(*command, tmp_path / "absent", status=2)
    build(utkface, tmp_path / "set", "--format", "utkface", "--detector", "none")
    assert "needs the splits train, test" in cli(*command, tmp_path / "set", status=2)
    assert "A shard set has its labels already" in cli(*command, tmp_path / "set", "--labels", *lists, status=2)


def test_fairface_has_a_row_for_each_label_with_its_own_published_figure(tmp_path):
    for split, numbers in {"train": range(40), "val": range(40, 52)}.items():
        lines = ["file,age,gender,race,service_test"]
        for number in numbers:
            save(blob(number), tmp_path / f"fairface/{split}/{number}.jpg")
            cells = ["3-9", "20-29", "50-59"][number % 3], ["Male", "Female"][number % 2]
            lines.append(f"{split}/{number}.jpg,{','.join(cells)},{['Black', 'White'][number % 5 > 1]},True")
        (tmp_path / f"fairface/fairface_label_{split}.csv").write_text("\n".join(lines))
    cli("experiment", "fairface", "--data", tmp_path / "fairface", "--out", tmp_path / "out", *QUICK)
    rows = {row["predicted"]: row for row in csv_rows(tmp_path / "out/tables/results.csv")}
    scores = read_json(tmp_path / "out/runs" / rows["gender"]["folder"] / "test/metrics.json")["labels"]
    assert {name: float(row["accuracy"]) for name, row in rows.items()} == {
        name: scores[name]["accuracy"] for name in ("ethnicity", "gender", "age_group")
    }
    assert ["84.3%" in row["reported by the paper"] for row in rows.values()] == [True, False, False]


def test_celebas_mean_is_of_the_whole_test_split(tmp_path):
    names = ["Male", "Smiling", "Young", "Bald", "Blond_Hair"]
    attributes, partition = ["60", " ".join(names)], []
    for number in range(60):
        save(blob(number - 48 if 48 <= number < 52 else number), tmp_path / f"celeba/img_align_celeba/{number:06}.jpg")
        attributes.append(f"{number:06}.jpg " + " ".join(["-1", "1"][number % n == 0] for n in range(2, 7)))
        partition.append(f"{number:06}.jpg {(number >= 36) + (number >= 48)}")
    (tmp_path / "celeba/list_attr_celeba.txt").write_text("\n".join(attributes))
    (tmp_path / "celeba/list_eval_partition.txt").write_text("\n".join(partition))
    cli("experiment", "celeba-attributes", "--data", tmp_path / "celeba", "--out", tmp_path / "out", *QUICK)
    (row,) = csv_rows(tmp_path / "out/tables/results.csv")
    labels = read_json(tmp_path / "out/runs" / row["folder"] / "test/metrics.json")["labels"].values()
    assert row["images"] == "12" and {(own["n"], own["with_seen"]["n"]) for own in labels} == {(8, 12)}
    whole = statistics.mean(own["with_seen"]["accuracy"] for own in labels)
    assert float(row["mean accuracy"]) == pytest.approx(whole)
    assert float(row["without copies"]) == pytest.approx(statistics.mean(own["accuracy"] for own in labels))
    assert float(row["worst class"]) == min(of["accuracy"] for own in labels for of in own["per_class"].values())
