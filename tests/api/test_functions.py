"""The public functions, as a script or a notebook calls them."""

import inspect
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image

import facetrain
from dist_train.cli.parser import make_parser
from tests.support import TINY, cli, contents, csv_rows, largest_gap, last_weights, read_json

SMALL = {"backbone": "timm/test_convnext", "weights": "none", "image_size": 32, "batch_size": 16}
SMALL |= {"precision": "fp32", "patience": 0}
LABELS = {"label": list("aabbab"), "predicted": list("abbbaa"), "group": list("xxxyyy")}
SERIES = pd.Series(LABELS["label"])


@pytest.fixture(scope="module")
def photos(drawn):
    return sorted((drawn / "person0001").iterdir())


def test_build_writes_the_commands_bytes(drawn, shard_set, tmp_path):
    data = facetrain.build(drawn, format="csv", detector="boxes", shard_size=40, out=tmp_path / "shards")
    assert contents(data.path) == contents(shard_set)
    assert data.splits == {"all": 360} and data.labels == {"accessory": ["glasses", "hat", "mask", "none"]}
    assert data.info == json.loads(cli("shards", "info", data.path, "--json"))
    assert str(data) + "\n" == cli("shards", "info", data.path)


def test_a_build_in_parts_says_that_it_is_unfinished_until_it_is_merged(drawn, shard_set, tmp_path):
    settings = {"format": "csv", "detector": "boxes", "shard_size": 40, "out": tmp_path}
    first = facetrain.build([drawn], part="1/2", merge_if_last=True, **settings)
    assert not first.is_finished and "not merged" in repr(first)
    facetrain.build([drawn], part="2/2", **settings)
    assert contents(facetrain.merge(first).path) == contents(shard_set)


def test_train_gives_the_commands_weights_twice_and_in_any_thread(shard_set, tmp_path, capsys):
    cli("train", "--data", shard_set, "--out", tmp_path / "command", *TINY, "--max-steps", 3, "--dropout", 0.5)

    def train(name):
        return facetrain.train(shard_set, out=tmp_path / name, max_steps=np.int64(3), dropout=0.5, **SMALL)

    with torch.no_grad():
        runs = [train("main")]
    with ThreadPoolExecutor(2) as threads:
        runs += threads.map(train, ["one", "other"])
    for run in runs:
        assert largest_gap(last_weights(run.path), last_weights(tmp_path / "command")) == 0
        assert run.metrics == read_json(tmp_path / "command/test/metrics.json")
        assert run.result.steps == run.history[-1]["step"] == 3 and run.report.is_file()
    assert train("main").metrics == runs[0].metrics
    printed = capsys.readouterr()
    assert not printed.out and "already finished" in printed.err


def test_a_keyword_overrides_the_recipe_and_none_leaves_it(shard_set, tmp_path):
    run = facetrain.train(
        shard_set, out=tmp_path / "run", recipe="fast", label=["accessory"], epochs=20, lr=None, by="none", dry_run=True
    )
    assert (run.settings.epochs, run.settings.lr, run.settings.image_size, run.settings.by) == (20, 0.003, 96, [])
    assert run.result is None and "in a batch" in run.outline and not run.path.exists()


def test_evaluate_returns_what_it_writes_and_writes_only_if_asked(run, shard_set, tmp_path, monkeypatch):
    written = facetrain.evaluate(run, data=shard_set, by="accessory", out=tmp_path / "scores")
    assert written.metrics == read_json(written.path / "metrics.json")
    assert written.scores.by["accessory"].groups["hat"].n == written.metrics["per_class"]["hat"]["n"] > 0
    monkeypatch.chdir(tmp_path)
    before = contents(tmp_path)
    unwritten = facetrain.evaluate(run, data=shard_set, by=["accessory"])
    assert unwritten.metrics == written.metrics and unwritten.path is None and contents(tmp_path) == before
    assert facetrain.compare(run, written).scores.accuracy.difference == 0
    with pytest.raises(facetrain.InputError, match="Give `out`"):
        facetrain.compare(run, unwritten)


@pytest.mark.parametrize(
    "in_memory",
    [
        dict,
        pd.DataFrame,
        pa.table,
        lambda columns: pd.DataFrame(columns, index=range(10, 16)).astype("category"),
        lambda columns: pd.DataFrame(columns).to_dict("records"),
        lambda columns: {name: np.array(values) for name, values in columns.items()},
    ],
    ids=["dict", "pandas", "arrow", "categories", "records", "numpy"],
)
def test_a_table_in_memory_scores_as_its_file_does(tmp_path, in_memory):
    pd.DataFrame(LABELS).to_csv(tmp_path / "p.csv", index=False)
    expected = facetrain.evaluate(predictions=tmp_path / "p.csv", by="group").metrics
    assert expected["accuracy"] == pytest.approx(4 / 6)
    assert facetrain.evaluate(predictions=in_memory(LABELS), by="group").metrics == expected | {"split": "the table"}


def test_missing_values_and_numbers_in_memory_mean_what_they_do_in_a_file():
    frame = pd.DataFrame({"y_true": [0, 1, 1, None, 0], "y_pred": pd.array([0, 1, pd.NA, 1, 1], "Int64")})
    scores = facetrain.evaluate(predictions=frame).scores
    assert (scores.classes, scores.n, scores.not_scored["unlabelled"]) == (["0", "1"], 3, 1)
    assert scores.not_scored["unpredicted"] == 1
    tensors = {"label": torch.tensor([0, 1]), "predicted": torch.tensor([0, 0]), "p_0": [0.9, 0.6], "p_1": [0.1, 0.4]}
    assert facetrain.evaluate(predictions=tensors).scores.calibration_error == pytest.approx(0.35)


def test_arrays_are_predicted_as_their_files_are(run, photos, tmp_path):
    arrays = [np.asarray(Image.open(path).resize((96, 96))) for path in photos]
    for number, pixels in enumerate(arrays):
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    from_files = facetrain.predict(run, tmp_path, detector="none", out=tmp_path / "p.csv")
    expected = [face.probabilities for face in from_files]
    assert len({tuple(probabilities.values()) for probabilities in expected}) == len(photos) == len(from_files)
    for given in (arrays, np.stack(arrays)):
        assert [face.probabilities for face in facetrain.predict(run, given, detector="none")] == expected
    model = facetrain.load_model(run, detector="none")
    (face,) = model.predict(arrays[0])
    assert face.probabilities == pytest.approx(expected[0], abs=1e-5)
    assert face.predicted == max(expected[0], key=expected[0].get)
    assert [face.status for face in model.predict([arrays[0][:, :, 0], arrays[0][:, :, :1]])] == ["ok", "ok"]


def test_predictions_stay_their_own_when_their_file_is_written_again(run, photos, tmp_path):
    out = tmp_path / "p.csv"
    first = facetrain.predict(run, photos[:2], detector="none", out=out)
    rows = csv_rows(out)
    facetrain.predict(run, photos[2:], detector="none", out=out)
    assert [{name: "" if cell is None else str(cell) for name, cell in row.items()} for row in first.rows] == rows
    assert first.statuses == {"ok": 2} and first[-1].source == str(photos[1])


def test_explain_and_report_say_where_their_files_are(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    explanations = facetrain.explain(copy, examples=1, steps=0)
    assert [path.name for path in explanations.pictures] == ["averages.png", "singles.png"]
    assert explanations._repr_html_().count("data:image/jpeg") == 2
    assert "Single faces" in facetrain.report(copy, faces=True).path.read_text()


@pytest.mark.slow
def test_an_experiment_takes_dicts_and_keeps_its_tables_when_a_run_fails(shard_set, tmp_path):
    (tmp_path / "e.yaml").write_text("settings: {data: mine, optimizer: sgd}")
    with pytest.raises(facetrain.RunsFailed, match="1 of 2 runs failed") as raised:
        facetrain.experiment(
            tmp_path / "e.yaml",
            data={"mine": shard_set},
            grid={"lr": [0.01, 1e30]},
            out=tmp_path / "out",
            parallel=2,
            max_steps=3,
            **SMALL,
        )
    experiment = raised.value.experiment
    good, diverged = experiment.tables["results"]
    assert good["accuracy"] == read_json(experiment.runs[good["folder"]] / "test/metrics.json")["accuracy"]
    assert diverged["images"] is None and "no result" in experiment._repr_html_()


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda data, run: facetrain.train(data, out="x", learning_rat=1), "train has no keyword learning_rat"),
        (lambda data, run: facetrain.train(data, out="x", bakbone="vgg16"), "Did you mean backbone"),
        (lambda data, run: facetrain.train(data, out="x", lr=-1), "--lr -1"),
        (lambda data, run: facetrain.train(data), "--out is needed"),
        (lambda data, run: facetrain.train("absent", out="x"), "absent is not a shard set"),
        (lambda data, run: facetrain.build("absent", format="csv", out="x"), "absent"),
        (lambda data, run: facetrain.build([], format="csv", out="x"), "at least one source"),
        (lambda data, run: facetrain.evaluate(predictions="absent.csv"), "absent.csv: No such file"),
        (lambda data, run: facetrain.evaluate(run), "--data is needed"),
        (lambda data, run: facetrain.evaluate(pd.DataFrame(LABELS)), "Give a table as `predictions`"),
        (lambda data, run: facetrain.evaluate(predictions=LABELS, split="test"), "--split does not go with"),
        (lambda data, run: facetrain.evaluate(predictions=LABELS, by="sex"), "no column in the table called 'sex'"),
        (lambda data, run: facetrain.evaluate(predictions={"label": [1], "predicted": []}), "equally long columns"),
        (lambda data, run: facetrain.evaluate(predictions=np.zeros((3, 2))), "must be a file, a pandas or Arrow"),
        (lambda data, run: facetrain.evaluate(predictions=pd.DataFrame(LABELS).to_dict()), "and not a dict"),
        (lambda data, run: facetrain.evaluate(predictions={"label": "ab", "predicted": "ab"}), "and not a str"),
        (lambda data, run: facetrain.evaluate(predictions={"label": [0], "pred": np.ones((1, 2))}), "several values"),
        (lambda data, run: facetrain.evaluate(predictions={"label": SERIES, "pred": SERIES[::-1]}), "different ind"),
        (lambda data, run: facetrain.predict(facetrain.load_model(run, detector="none"), []), "not a Predictor"),
        (lambda data, run: facetrain.predict(run, Image.new("F", (8, 8)), detector="none"), "mode F"),
        (lambda data, run: facetrain.load_model(run, device="gpu"), "no device 'gpu'"),
        (lambda data, run: facetrain.FaceLoader(data, sampling="even"), "'shuffle' or 'once'"),
        (lambda data, run: facetrain.experiment("e", data=data, out="x", grid={"head": [[4, 2]]}), "cannot be a list"),
        (lambda data, run: facetrain.predict(run, np.zeros((8, 8, 3))), "must be uint8"),
        (lambda data, run: facetrain.predict(run, np.zeros((3, 8, 8), np.uint8)), "This one is 3×8×8"),
        (lambda data, run: facetrain.predict(run, torch.zeros(8, 8, 3)), "not a Tensor"),
        (lambda data, run: facetrain.predict(run, [], detector="none"), "no files"),
        (lambda data, run: facetrain.export(data), "Is it a run"),
        (lambda data, run: facetrain.FaceLoader(data, image_sise=8), "Did you mean image_size"),
    ],
)
def test_a_mistake_raises_an_input_error_and_leaves_nothing(shard_set, run, tmp_path, monkeypatch, call, says):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(facetrain.InputError, match=says):
        call(shard_set, run)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["build", "merge", "train", "evaluate", "predict", "explain", "export", "experiment"])
def test_every_flag_is_a_keyword(name):
    commands = make_parser().subcommands
    command = commands.get(name) or commands["shards"].subcommands[name]
    flags = {action.dest for action in command._actions if action.option_strings} - {"help"}
    assert flags <= set(inspect.signature(getattr(facetrain, name)).parameters)


def test_a_notebook_shows_results_with_users_text_as_text(shard_set, run, photos):
    evaluation = facetrain.evaluate(predictions={"label": ["<b>", "x"], "predicted": ["<b>", "x"]})
    assert "&lt;b&gt;" in evaluation._repr_html_() and "100.0%" in evaluation._repr_html_()
    assert '<td class="left">  glasses' in facetrain.Shards(Path(shard_set))._repr_html_()
    assert photos[0].name in facetrain.predict(run, photos, detector="none")._repr_html_()
    assert "balanced accuracy" in facetrain.compare(run, run)._repr_html_()


def test_the_names_of_0_2_0_are_the_same_objects():
    from dist_train import FaceLoader, load_model
    from shards.errors import InputError

    assert (FaceLoader, load_model, InputError) == (facetrain.FaceLoader, facetrain.load_model, facetrain.InputError)


def test_results_hold_when_the_program_changes_its_folder_or_copies_them(drawn, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    data = facetrain.build(drawn, format="csv", detector="boxes", out="shards")
    run = facetrain.train(data, out="~/run", max_steps=1, **SMALL)
    evaluation = facetrain.evaluate("run", data="~/shards", out="scores")
    predictions = facetrain.predict(run, photos, detector="none", out="p.csv")
    assert str(data).startswith("shards: 360 faces") and str(predictions) == "p.csv: 6 ok"
    monkeypatch.chdir(drawn)
    data, run, evaluation, copied = pickle.loads(pickle.dumps([data, run, evaluation, predictions]))
    assert [each.path.parent for each in (data, run, evaluation, copied)] == [tmp_path] * 4
    assert run.history and facetrain.evaluate(run, data=data).metrics == evaluation.metrics
    assert list(copied) == list(predictions) and copied._repr_html_() == predictions._repr_html_()
    assert data.splits == {"all": 360}


def test_the_callers_torch_modes_change_no_result(shard_set, tmp_path):
    def train(name):
        return facetrain.train(shard_set, out=tmp_path / name, max_steps=2, **SMALL)

    expected = train("usual")
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            assert train("unusual").metrics == expected.metrics
            assert torch.get_default_dtype() == torch.float64 and torch.is_inference_mode_enabled()
    finally:
        torch.set_default_dtype(torch.float32)
    assert contents(tmp_path / "unusual/model") == contents(tmp_path / "usual/model")
    with torch.autocast("cpu"), pytest.raises(facetrain.InputError, match=r"outside torch\.autocast"):
        facetrain.evaluate(expected, data=shard_set)


def test_a_frame_may_hold_any_kind_of_value_and_name_its_rows_in_its_index():
    frame = pd.DataFrame(LABELS, index=pd.Index(list("ppqqrr"), name="person"))
    frame["file"] = [Path(f"{number}.jpg") for number in range(6)]
    frame["mixed"] = [1, "a", None, 2.5, [], {}]
    frame["age"] = pd.cut([5, 10, 15, 30, 35, 39], [0, 20, 40])
    scores = facetrain.evaluate(predictions=frame, by="age").scores
    assert scores.identities == 3 and list(scores.by["age"].groups) == ["(0, 20]", "(20, 40]"]
