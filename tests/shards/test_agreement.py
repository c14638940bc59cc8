import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

from shards.agreement import kappa
from tests.support import cli, csv_rows


def test_vmers_annotators_agree_as_the_paper_says(shared):
    output = cli("agreement", shared / "vmer")
    assert "7,779 unanimous, 1,278 majority, 74 tied" in output
    assert output.endswith("Mean kappa 0.74\n")
    assert all(f"kappa {value}" in output for value in ("0.833", "0.722", "0.673"))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abd")), min_size=1, max_size=40))
def test_kappa_matches_scikit_learn(pairs):
    one, other = zip(*pairs, strict=True)
    found = kappa(dict(enumerate(one)), dict(enumerate(other)))["kappa"]
    if len({*one, *other}) == 1:
        assert found is None
    else:
        assert found == pytest.approx(cohen_kappa_score(one, other), abs=1e-9)


def test_a_further_file_settles_ties_and_nothing_else(tmp_path):
    tables = {"a": "1,x\n2,x\n3,x\n4,x\n5,y", "b": "1,X\n2,x\n3,y\n4,y", "c": "1,x\n2,y\n3,z\n4,", "judge": "2,y\n3,z"}
    for name, text in tables.items():
        (tmp_path / f"{name}.csv").write_text(f"ID,Colour\n{text}\n")
    files = [tmp_path / f"{name}.csv" for name in "abc"]
    output = cli("agreement", *files, "--tie-break", tmp_path / "judge.csv", "--out", tmp_path / "out.csv", "--json")
    assert json.loads(output)["ties_broken"] == 1
    outcomes = [f"{row['label']}/{row['outcome']}" for row in csv_rows(tmp_path / "out.csv")]
    assert outcomes == ["x/unanimous", "x/majority", "z/tied", "/tied", "y/single"]
    assert "overwrite" in cli("agreement", *files, "--out", files[0], status=2)
