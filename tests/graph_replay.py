"""A record-and-replay stand-in for CUDA graphs, under which the real capture code runs on a CPU.

It has a graph's rules: operands are fixed, Python numbers are frozen, and no value may be read during capture. It knows
nothing of streams or of a device's memory, so it is no test of a GPU.

    python -m tests.graph_replay DIR FLAGS    # trains DIR/FAULT for each of FAULTS on the last rank, then DIR/plain
"""

import contextlib
import os
import sys
import types

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dist_train.cli import run
from dist_train.training.engines import graphs, speedups
from dist_train.training.engines.step_check import StepCheck
from tests.in_turn import run_before_another

# What a step is said to take, by (graphed, compiled). The clock would only time the stand-in.
SECONDS = {(False, False): 0.012, (True, False): 0.004, (False, True): 0.009, (True, True): 0.003}


class RecordedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, _types, arguments=(), keywords=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("a value was read during capture")
        if operator.namespace == "c10d":
            raise RuntimeError("a collective was captured")
        result = operator(*arguments, **keywords or {})
        if not operator.is_view and operator.namespace != "profiler":
            self.calls.append(
                (operator, *tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, keywords or {}, result)))
            )
        return result

    def pool(self):
        return None

    @torch.no_grad()
    def replay(self):
        for operator, arguments, keywords, recorded in self.calls:
            for place, value in zip(tree_leaves(recorded), tree_leaves(operator(*arguments, **keywords)), strict=True):
                if isinstance(place, torch.Tensor) and place.data_ptr() != value.data_ptr():
                    place.copy_(value)


class Uncapturable(RecordedGraph):
    def __enter__(self):
        raise RuntimeError("operation not permitted when stream is capturing")


class Idle(RecordedGraph):
    def replay(self):
        """It launches nothing, and raises nothing."""


def install(patch, graph=RecordedGraph, seconds=SECONDS):
    stream = types.SimpleNamespace(wait_stream=lambda _: None)
    stand_ins = {
        "CUDAGraph": graph,
        "graph": lambda captured, *_, **__: captured,
        "Stream": lambda *_: stream,
        "current_stream": lambda *_: stream,
        "stream": lambda _: contextlib.nullcontext(),
        "set_sync_debug_mode": lambda _: None,
    }
    cuda = types.SimpleNamespace(**stand_ins)
    patch.setattr(graphs, "torch", types.SimpleNamespace(cuda=cuda))
    patch.setattr(graphs, "can_capture", lambda _: True)
    patch.setattr(speedups, "GRAPH_FROM", 5)
    timed = StepCheck.seconds
    patch.setattr(
        StepCheck,
        "seconds",
        lambda check, engine: timed(check, engine) and seconds[engine.plan.cuda_graph, engine.plan.compile],
    )


FAULTS = {
    "none": {},
    "uncapturable": {"graph": Uncapturable},
    "idle": {"graph": Idle},
    "slow": {"seconds": SECONDS | {(True, False): 1.0}},
}

if __name__ == "__main__":
    folder, *flags = sys.argv[1:]
    is_last = int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1
    for name, fault in FAULTS.items():
        with pytest.MonkeyPatch.context() as patch:
            install(patch, **(fault if is_last else {}))
            run_before_another(["train", *flags, "--out", f"{folder}/{name}"])
    run(["train", *flags, "--out", f"{folder}/plain"])
