"""The tutorial and the loader's loop, as the manual has them, from a wheel that is installed outside the checkout."""

import json
import re

import nbformat
import pytest
from nbclient import NotebookClient

from shards.synthetic import write_sample_photos
from tests.support import ENV, ROOT, read_json

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("wheel")]


def blocks(page):
    """Each fenced block of a page, as its language and its text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


def code_with_output(language):
    """The tutorial's blocks in that language, each with the output that is shown before the next block of code."""
    pairs, shown = [], []
    for kind, text in blocks("tutorial.md"):
        if kind == "text":
            shown += text.splitlines()
            continue
        shown = []
        if kind == language:
            pairs.append((text, shown))
    return pairs


def shape(line):
    """A line without what differs between machines: its numbers, and which class is worst or predicted."""
    line = re.sub(r"[-+]?\d+(,\d{3})*(\.\d+)?(e-\d+)?", "0", line)
    return re.sub(r"\s+", " ", re.sub(r"\b(glasses|hat|mask|none)\b", "CLASS", line)).strip()


def assert_is_shown_truly(shown, printed):
    printed_lines = [shape(line) for line in printed.splitlines()]
    for line in shown:
        start = shape(line.removesuffix("..."))
        assert any(real.startswith(start) for real in printed_lines), (line, printed)


def test_the_commands_print_what_the_tutorial_shows_and_bear_out_its_story(installed, tmp_path):
    steps = code_with_output("sh")
    assert len(steps) == 6
    for commands, shown in steps:
        assert shown
        assert_is_shown_truly(shown, installed.run("bash", "-e", "-c", commands, cwd=tmp_path))
    audit = read_json(tmp_path / "audit/metrics.json")
    gap = audit["by"]["light"]["worst_standardised_gap"]
    assert audit["worst_group"]["group"] == gap["worst"] == "dim" and gap["interval"][0] > 0
    assert read_json(tmp_path / "second/test/metrics.json")["balanced_accuracy"] > audit["balanced_accuracy"]


def test_the_python_runs_in_a_jupyter_kernel(installed, tmp_path, monkeypatch):
    write_sample_photos(tmp_path / "photos")
    kernel = tmp_path / "jupyter/kernels/wheel"
    kernel.mkdir(parents=True)
    command = [str(installed.python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "wheel", "env": ENV}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("HF_HUB_ETAG_TIMEOUT", raising=False)  # The loop calls timm, which fails on a huge one.

    cells = code_with_output("python")
    (loop,) = (text for kind, text in blocks("loader.md") if kind == "python")
    sources = [*(code for code, _ in cells), "%cd python", loop, "print(facetrain.__file__)"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    NotebookClient(notebook, kernel_name="wheel", timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    def stream(cell, name):
        return "".join(output.text for output in cell.outputs if output.get("name") == name)

    def html(cell):
        return "".join(output.get("data", {}).get("text/html", "") for output in cell.outputs)

    for cell, (_, shown) in zip(notebook.cells, cells, strict=False):
        assert_is_shown_truly(shown, stream(cell, "stdout"))
    built, trained, _, compared, _, audited, _, looped, where = notebook.cells
    assert "1,197" in html(built) and "fails some groups" in html(trained) and "data:image/svg" in html(trained)
    assert "difference in points" in html(compared) and "By light" in html(audited)
    assert re.search(r"\rTraining +\d+%\|", stream(trained, "stderr")) and "validation" in stream(trained, "stderr")
    accuracies = re.findall(r"validation accuracy ([\d.]+)%", stream(looped, "stdout"))
    assert len(accuracies) == 4 and float(accuracies[-1]) > 80
    assert stream(where, "stdout").startswith(str(installed.site))
