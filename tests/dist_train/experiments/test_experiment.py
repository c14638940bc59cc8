import csv
import re
import statistics

import psutil
import pytest

from dist_train.config.recipes import resolve
from dist_train.experiments.definition import ExperimentSettings
from dist_train.experiments.planning import ExperimentRequest
from dist_train.reporting import tables
from tests.support import TINY, TINY_NETWORK, Program, build, cli, contents, csv_rows, picture, read_json

GRID = """\
title: Rates & <b>seeds</b>
settings: {data: drawn, max-steps: 4, optimizer: sgd}
grid:
  LR: 0.01, 1e30
score_on: [drawn, loose]
columns: [accuracy, per_class, error, batch_time]
"""


def plan(name, data, flags=(), **settings):
    return ExperimentRequest(str(name), ExperimentSettings(data=data, out="", **settings), dict(flags)).plan()


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """Tiny sets with the label `ethnicity`, whose faces span different shares of their crops."""
    folder = tmp_path_factory.mktemp("sets")
    for number in range(8):
        picture(folder / "photos" / f"{number}.jpg", number, (64, 64))
    rows = (f"{n}.jpg,{['train', 'test'][n // 4]},20,20,20,20,{'ab'[n % 2]}" for n in range(8))
    (folder / "photos/labels.csv").write_text("\n".join(["file,split,x,y,w,h,ethnicity", *rows]))
    how = {"vmer": [], "fairface": ["--detector", "none", "--face-ratio", 0.97], "utkface": ["--margin", 0.1]}
    for name, flags in (how | {"unmeasured": ["--detector", "none"]}).items():
        build(folder / "photos", folder / name, "--format", "csv", *flags)
    return {name: f"{name}={folder / name}" for name in [*how, "unmeasured"]}


def test_the_vmer_paper_is_all_there_at_one_framing_with_no_run_twice(sets):
    made = plan("vmer-paper", list(sets.values()))
    assert {key: len(rows) for key, rows in made.rows.items()} == {
        "augmentation": 8,
        "balance": 12,
        "size": 8,
        "cross-dataset": 12,
    }
    assert len(made.tasks) == 8 + 8 + 4 + 4
    for row in made.rows["cross-dataset"]:
        settings = resolve(made.tasks[row.run].flags | {"out": ""})
        assert (settings.lr, settings.epochs) == (1e-4, 100) and len(made.tasks[row.run].others) == 2
        assert settings.face_ratio == (0.97 if row.labels["data"] == "vmer" else None)
    for key, study in made.studies.items():
        for entry in study.paper:
            assert (
                sum(entry.items() - row.labels.items() == {("reports", entry["reports"])} for row in made.rows[key])
                == 1
            )


def test_flags_scale_it_down_and_are_listed_as_departures(sets):
    made = plan(
        "vmer-paper", [sets["vmer"]], {"image_size": 48}, studies=["size", "balance"], grid=["backbone=resnet34"]
    )
    assert [row.labels for row in made.rows["size"]] == [{"backbone": "resnet34", "image_size": "48"}]
    assert len(made.tasks) == 3 and "--image-size 48 --grid backbone=resnet34" in made.departures[0]
    assert "`vmer` is a set of 8 faces in the csv format." in made.departures


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid: {bakbone: [vgg16]}", "no setting 'bakbone' (try backbone"),
        ("grid: {backbone: [vgg61]}", "There is no backbone 'vgg61'"),
        ("grid: {seed: [1, 1]}", "a value of seed twice"),
        ("settings: {recipe: }", "recipe must be a name"),
        ("settings: {weights: gone.pth}", "gone.pth: No such file"),
        ("epochs: 3", "training flags go under"),
        ("grid: {seed: [1, 2]}\nmean_over: fold", "Choose from: seed"),
        ("settings: {label: age}", "There is no label"),
        ("studies: {../up: {}}", "names files"),
        ("settings: {data: other}", "Add --data other=DIR"),
        ("settings: {data: vmer}\nscore_on: unmeasured", "is unknown"),
        (f"grid: {{seed: {list(range(40))}, epochs: {list(range(1, 40))}}}", "over 1,000 runs"),
    ],
)
def test_a_mistake_is_found_before_any_run(sets, tmp_path, text, message):
    (tmp_path / "e.yaml").write_text(text)
    data = [sets["vmer"], *[sets["unmeasured"]] * ("unmeasured" in text)]
    assert message in cli("experiment", tmp_path / "e.yaml", "--data", *data, "--out", tmp_path / "out", status=2)
    assert not (tmp_path / "out").exists()


def test_every_point_of_an_axis_is_a_run_and_studies_done_apart_end_in_one_plan(sets, tmp_path):
    (tmp_path / "e.yaml").write_text("studies: {a: {grid: {loader: [cpu, dali]}}, b: {grid: {seed: [1]}}}")
    a, b = (plan(tmp_path / "e.yaml", [sets["vmer"]], studies=[name]) for name in "ab")
    assert (len(a.tasks), len(a.updated(b).tasks), list(a.updated(b).rows)) == (2, 3, ["a", "b"])


def test_a_dry_run_lists_the_runs_and_the_weights_to_fetch(sets, tmp_path):
    flags = ["--data", sets["vmer"], "--studies", "size", "--backbone", "vggface", "--label", "Ethnicity", "--dry-run"]
    said = cli("experiment", "vmer-paper", *flags, "--out", tmp_path / "out")
    assert "facetrain fetch vggface" in said and "2 of 2 runs" in said and not (tmp_path / "out").exists()


def test_tables_keep_text_as_text():
    rows = [["a_b|c", "100%"], ["\\input{x} & <i>", "1 ± 2"]]
    assert tables.markdown(rows).splitlines()[::2] == [r"| a_b\|c | 100% |", r"| \\input{x} \& \<i\> | 1 ± 2 |"]
    assert r"\textbackslash{}input\{x\} \& \textless{}i\textgreater{} & 1 $\pm$ 2 \\" in tables.latex(rows, 1)


@pytest.mark.slow
def test_an_experiment_carries_on_past_a_failure_and_skips_what_has_finished(drawn, shard_set, tmp_path):
    (tmp_path / "e.yaml").write_text(GRID)
    build(drawn, tmp_path / "loose", "--format", "csv", "--margin", 0.5)
    out, data = tmp_path / "out", [f"drawn={shard_set}", f"loose={tmp_path / 'loose'}"]
    command = ["experiment", tmp_path / "e.yaml", "--data", *data, "--out", out, *TINY]
    said = cli(*command, "--parallel", 2, status=1)
    assert "1 of 2 runs failed" in said and "stopped being finite" in said
    own, other, *failed = csv_rows(out / "tables/results.csv")
    assert float(own["accuracy"]) == read_json(out / "runs" / own["folder"] / "test/metrics.json")["accuracy"]
    assert own["images"] == other["images"] == "36" and float(own["ms for 64 images"]) > 0
    assert [row["accuracy"] for row in failed] == ["", ""]
    page = (out / "report.html").read_text()
    assert "Rates &amp; &lt;b&gt;" in page and "no result" in page
    without_images, images = re.subn(r"base64,[A-Za-z0-9+/=]+", "", page)
    assert images and "http" not in without_images
    assert str(tmp_path.parent) not in page + (out / "results.md").read_text()
    assert all((out / name).stat().st_size for name in ("results.md", "tables/results.tex", "figures/results.pdf"))
    before = contents(out / "runs")
    assert "0 of 1 runs are still to do" in cli(*command, "--lr", 0.01)
    assert contents(out / "runs") == before


@pytest.mark.slow
def test_five_folds_run_from_the_real_fold_files_and_share_their_features(shared, tmp_path):
    for path in sorted((shared / "adience").glob("fold_?_data.txt")):
        with path.open(newline="") as file:
            for row in csv.DictReader(file, delimiter="\t"):
                name = f"coarse_tilt_aligned_face.{row['face_id']}.{row['original_image']}"
                picture(tmp_path / "faces" / row["user_id"] / name, list(name.encode()), (16, 16))
    build(tmp_path / "faces", tmp_path / "set", "--format", "adience", "--labels", shared / "adience")
    flags = [*TINY_NETWORK, "--image-size", 32, "--head", 16, "--max-steps", 3, "--by", "none"]
    flags += ["--feature-cache", tmp_path / "features", "--recipe", "adience", "--parallel", 2]
    cli("experiment", "adience-cv", "--data", tmp_path / "set", "--out", tmp_path / "out", *flags)
    *folds, mean = csv_rows(tmp_path / "out/tables/results.csv")
    assert [int(row["images"]) for row in folds] == [4377, 3092, 3285, 2963, 3676]
    for key in ("accuracy", "one-off accuracy"):
        values = [float(row[key]) for row in folds]
        assert float(mean[key]) == pytest.approx(statistics.mean(values))
        assert float(mean[f"{key} high"]) - float(mean[key]) == pytest.approx(statistics.stdev(values) / 5**0.5)
    assert ["59.90%" in row["reported by the paper"] for row in [*folds, mean]] == [False] * 4 + [True] * 2
    assert len(list((tmp_path / "features").iterdir())) == 1
    assert "summed over test_split" in (tmp_path / "out/report.html").read_text()


@pytest.mark.slow
def test_a_run_is_done_again_if_the_users_recipe_changes_but_not_if_ours_does(shard_set, tmp_path, later_release):
    mine, lines = tmp_path / "mine.yaml", "base: fast\nbackbone: timm/test_resnet\nweights: none\nimage_size: 32\n"
    mine.write_text(f"{lines}dropout: 0.2")
    (tmp_path / "e.yaml").write_text("settings: {recipe: mine.yaml, max_steps: 1}")
    command = ["experiment", tmp_path / "e.yaml", "--data", shard_set, "--out", tmp_path / "out"]
    cli(*command)
    later_release()
    assert "0 of 1 runs are still to do" in cli(*command, "--dry-run")
    for edited in ("dropout: 0.3", "", "dropout: 0.2\nlr: 0.003"):
        mine.write_text(lines + edited)
        assert "1 of 1 runs are still to do" in cli(*command, "--dry-run")


@pytest.mark.slow
def test_a_killed_experiments_run_saves_and_stops(shard_set, tmp_path):
    (tmp_path / "e.yaml").write_text("settings: {epochs: 99999, log_steps: 1}")
    job = Program(["facetrain", "experiment", tmp_path / "e.yaml", "--data", shard_set, "--out", tmp_path / "e", *TINY])
    job.until(lambda: any(path.stat().st_size for path in tmp_path.glob("e/runs/*/metrics.jsonl")))
    children = job.family()[1:]
    job.process.kill()
    _, alive = psutil.wait_procs(children, 60)
    assert children and not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    assert "Stopped and saved" in next(tmp_path.glob("e/logs/*.log")).read_text()
