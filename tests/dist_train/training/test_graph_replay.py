"""The capture code, the choice of speed-ups and their fallbacks, on a CPU under a stand-in for CUDA graphs."""

import socket

import pytest
import torch
import yaml

from dist_train.config.training import StepSettings
from dist_train.tasks.task import TrainingTask
from dist_train.training.engines import speedups
from dist_train.training.engines.graphs import GraphedStep
from dist_train.training.engines.plan import StepPlan
from tests import graph_replay
from tests.support import TINY, Program, cli, largest_gap, last_weights, launcher, losses

# The rate changes at every step, dropout is on and validation comes between, so a step with any of that fixed drifts.
RUN = [*TINY, "--backbone", "timm/test_resnet", "--dropout", 0.3, "--log-steps", 1, "--warmup-steps", 12]
RUN += ["--val-fraction", 0.5, "--max-steps", 12]
SGD = ["--optimizer", "sgd", "--lr", 0.02]


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")


@pytest.fixture
def train(shard_set, tmp_path):
    return lambda name, *flags, status=0: cli(
        "train", "--data", shard_set, "--out", tmp_path / name, *RUN, *flags, status=status
    )


def plan_of(run):
    plan = yaml.safe_load((run / "config.yaml").read_text())["plan"]
    return [name for name in ("cuda_graph", "compile") if plan[name]]


def assert_same_run(one, other, within=1e-5):
    assert dict(losses(one)) == pytest.approx(dict(losses(other)), abs=within)
    for part in ("model", "optimizer"):
        assert largest_gap(last_weights(one, part), last_weights(other, part)) <= within


@pytest.mark.parametrize(
    "how",
    [
        SGD,
        ["--optimizer", "adam"],
        ["--optimizer", "adamw", "--clip-norm", 0.5, "--accumulation", 2, "--label-smoothing", 0.1],
        [*SGD, "--precision", "bf16", "--freeze-stride", 4, "--crop-fraction", 0.875],
    ],
    ids=["sgd", "adam", "clipped passes", "bf16 with frozen layers"],
)
def test_a_graph_is_chosen_and_trains_and_resumes_as_the_plain_step_does(train, tmp_path, monkeypatch, how):
    """The rates are whole numbers of 2**-16, since a graph holds its rate in fp32."""
    how = [*how, "--lr", 12 * 2**-12]
    train("plain", *how)
    graph_replay.install(monkeypatch)
    for steps in (6, 12):
        said = train("graphed", *how, "--max-steps", steps)
        assert "--cuda-graph matches the plain step" in said and "Not compiling" in said
    assert plan_of(tmp_path / "graphed") == ["cuda_graph"]
    assert_same_run(tmp_path / "graphed", tmp_path / "plain")


def test_a_graph_follows_the_labels_that_each_batch_lacks(train, patchy_set, tmp_path, monkeypatch):
    how = [*SGD, "--data", patchy_set, "--label", "tint", "age", "age_group", "--lr", 12 * 2**-12]
    train("plain", *how)
    graph_replay.install(monkeypatch)
    assert "--cuda-graph matches the plain step" in train("graphed", *how)
    assert_same_run(tmp_path / "graphed", tmp_path / "plain")


def stale_inputs(patch):
    backward = GraphedStep.backward
    patch.setattr(GraphedStep, "backward", lambda step, _: backward(step, step._inputs))


def two_updates(patch):
    patch.setattr(GraphedStep, "update", lambda step: [step._update.replay() for _ in range(2)])


def reads_a_value(patch):
    forward = TrainingTask.forward
    patch.setattr(TrainingTask, "forward", lambda *given: (loss := forward(*given)) + 0 * loss.item())


def one_gradient_a_little_off(patch):
    """Over all gradients the cosine stays above 0.999, and under Adam the update would hardly show it."""

    class Skewed(graph_replay.RecordedGraph):
        def replay(self):
            super().replay()
            for operator, _, _, result in self.calls:
                if operator is torch.ops.aten.native_batch_norm_backward.default:
                    return result[2].mul_(1.05)
            return None

    graph_replay.install(patch, Skewed)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (stale_inputs, "off the plain step's"),
        (two_updates, "its update for"),
        (one_gradient_a_little_off, "its gradient for layer4"),
        (reads_a_value, "a value was read during capture"),
        (lambda patch: graph_replay.install(patch, graph_replay.Uncapturable), "operation not permitted"),
        (lambda patch: graph_replay.install(patch, seconds=graph_replay.SECONDS | {(True, False): 1}), "no faster"),
    ],
    ids=["stale inputs", "two updates", "a gradient 5% off", "reads a value", "uncapturable", "slower"],
)
def test_a_graph_that_is_wrong_or_slow_is_left_and_leaves_no_trace(train, tmp_path, monkeypatch, spoil, reason):
    train("plain")
    graph_replay.install(monkeypatch)
    spoil(monkeypatch)
    said = train("fallen back")
    assert "Not using --cuda-graph" in said and reason in said and plan_of(tmp_path / "fallen back") == []
    assert_same_run(tmp_path / "fallen back", tmp_path / "plain", within=0)


def test_a_graph_that_was_demanded_and_fails_is_an_error(train, monkeypatch):
    graph_replay.install(monkeypatch, graph_replay.Idle)
    assert "--cuda-graph on failed its check" in train("run", "--cuda-graph", "on", status=1)


def test_a_failed_capture_that_harms_the_device_stops_the_run(train, monkeypatch):
    forward = TrainingTask.forward

    class Harmful(graph_replay.Uncapturable):
        def __enter__(self):
            monkeypatch.setattr(TrainingTask, "forward", lambda *given: 2 * forward(*given))
            super().__enter__()

    graph_replay.install(monkeypatch, Harmful)
    assert "Run again with --cuda-graph off" in train("run", status=1)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("compiled", "kept"),
    [
        (lambda task: task, ["cuda_graph", "compile"]),
        (lambda task: lambda images, labels: task(images.roll(1, 3), labels), ["cuda_graph"]),
        (lambda task: 1 / 0, ["cuda_graph"]),
    ],
    ids=["right", "a pixel off", "crashes"],
)
def test_a_long_run_is_compiled_too_unless_that_fails(train, tmp_path, monkeypatch, precision, compiled, kept):
    """Compiled kernels would pass the stand-in by, so this compiler is scripted. test_speedups.py has the real one."""
    graph_replay.install(monkeypatch)
    monkeypatch.setattr(speedups, "COMPILE_FROM", 0.01)
    monkeypatch.setattr(torch, "compile", lambda task, **_: compiled(task))
    monkeypatch.setenv(speedups.CACHE, str(tmp_path / "shared/cache"))
    said = train("run", "--precision", precision)
    assert plan_of(tmp_path / "run") == kept and ("Not using --compile" in said) == ("compile" not in kept)
    assert [path.name for path in (tmp_path / "shared/cache").iterdir()] == [socket.gethostname()]


@pytest.mark.parametrize("how", [{"precision": "fp16"}, {"zero": {"stage": 2}}, {"sync_batchnorm": True}])
def test_a_step_with_collectives_or_a_loss_scale_inside_is_never_tried(monkeypatch, caplog, how):
    graph_replay.install(monkeypatch)
    monkeypatch.setattr(speedups.log, "handlers", [caplog.handler])
    settings, plan = StepSettings(batch_size=64, seed=0), StepPlan("cpu", "bf16")
    device = torch.device("cpu")
    assert speedups.worth_trying(settings, plan, device, 1000) == ["cuda_graph", "compile"]
    assert speedups.worth_trying(settings, plan, device, 4) == [] and not caplog.text
    assert speedups.worth_trying(settings, plan._replace(**how), device, 1000) == []
    assert "neither captured nor compiled" in caplog.text


@pytest.fixture(scope="module")
def two_ranks(shard_set, tmp_path_factory):
    """A folder with a plain run and a run for each fault, and what each of those printed."""
    folder = tmp_path_factory.mktemp("two ranks")
    command = [*launcher(2, program=["-m", "tests.graph_replay", folder]), "--data", shard_set, *RUN, *SGD]
    said = Program([*command, "--clip-norm", 2]).finish_each()
    return folder, dict(zip([*graph_replay.FAULTS, "plain"], said, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "says", "kept", "within"),
    [
        ("none", "--cuda-graph matches the plain step", ["cuda_graph"], 1e-4),
        ("uncapturable", "since on rank 1, RuntimeError", [], 0),
        ("idle", "since on rank 1, its", [], 0),
        ("slow", "it was no faster", [], 0),
    ],
    ids=list(graph_replay.FAULTS),
)
@pytest.mark.xdist_group("two ranks under the stand-in")
def test_two_ranks_use_graphs_or_fall_back_together(two_ranks, fault, says, kept, within):
    folder, said = two_ranks
    assert said[fault].count(says) == 1 and plan_of(folder / fault) == kept and plan_of(folder / "plain") == []
    assert_same_run(folder / fault, folder / "plain", within)
