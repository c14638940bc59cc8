"""Names in any script can be read, and told apart, in sheets and charts."""

import matplotlib
import numpy as np
import pytest
from matplotlib import font_manager
from PIL import Image

from dist_train import fonts
from dist_train.explaining.pictures import TILE_SIDE, sheet
from dist_train.reporting import figures
from tests.support import build, cli, picture

pytestmark = pytest.mark.filterwarnings("error:Glyph")  # That is how matplotlib says that it drew a box.

# The two names of a pair are equally long, so they would look alike as boxes.
PAIRS = [
    ("niño", "niņo"),
    ("女性", "男性"),
    ("여성", "남성"),
    ("رجل", "طفل"),
    ("नर", "घर"),
    ("ชาย", "ยาย"),
    ("ሴት", "ልጅ"),
]
NO_FONT = "\U000f0001"  # It is for private use.


def drawn(text):
    page = Image.new("L", (200, 24), "white")
    fonts.draw_text(page, (2, 2), text, "black", 15)
    return np.asarray(page)


@pytest.mark.parametrize(("one", "other"), PAIRS)
def test_names_are_drawn_in_their_own_script(one, other):
    assert fonts.readable(one) == one
    assert drawn(one).min() < 128
    assert (drawn(one) != drawn(other)).any()


def test_hebrew_runs_from_the_right():
    first_letter = drawn("ש")[:, :10]
    assert np.array_equal(drawn("אש")[:, :10], first_letter)


def test_a_character_that_no_font_has_gets_a_stand_in_and_advice(caplog, monkeypatch):
    monkeypatch.setattr(fonts.log, "propagate", True)
    assert fonts.readable(f"a{NO_FONT}\nb") == "a[U+F0001] b"
    assert "fonts-noto-core" in caplog.text


def test_names_that_are_spelt_alike_in_latin_letters_stay_distinct(monkeypatch):
    monkeypatch.setattr(fonts, "_font_for", lambda character: None)
    he, she = fonts.readable("他"), fonts.readable("她")
    assert he.startswith("Ta#")
    assert she.startswith("Ta#")
    assert he != she


def test_a_chart_is_saved_in_every_format_and_matplotlib_is_left_as_it_was(tmp_path, caplog):
    before = list(font_manager.fontManager.ttflist), list(matplotlib.rcParams["font.family"])
    names = [name for name, _ in PAIRS]
    values = [(0.5, 0.4, 0.6)] * len(names)
    chart = figures.estimates("类别", names, {"正解率": {"পুরুষ": values, "பெண்": values}, "b": {"ქალი 😺": values}}, [])
    for kind in ("png", "pdf"):
        figures.save(chart, tmp_path / f"chart.{kind}", kind)
    assert figures.chart_url(chart).startswith("data:image/svg+xml")
    assert [label.get_text() for label in chart.axes[0].get_yticklabels()] == names
    assert "findfont" not in caplog.text
    assert (font_manager.fontManager.ttflist, matplotlib.rcParams["font.family"]) == before


def test_an_explanation_sheet_tells_titles_apart_and_keeps_them_over_their_tiles():
    pages = [np.asarray(sheet([name * 20], {"": [None]}).convert("L")) for name in ("女性", "男性")]
    assert (pages[0] != pages[1]).any()
    assert pages[0][:, TILE_SIDE + 1 :].min() == 255


def test_the_contact_sheet_tells_classes_apart(tmp_path):
    for seed, name in enumerate(("女性", "男性")):
        picture(tmp_path / "in" / name / "0.jpg", seed)
    build(tmp_path / "in", tmp_path / "out", "--format", "folder", "--detector", "none", "--face-ratio", 1)
    cli("shards", "info", tmp_path / "out", "--contact-sheet", tmp_path / "sheet.png")
    first, second = np.split(np.asarray(Image.open(tmp_path / "sheet.png")), 2)
    assert (first[:20] != second[:20]).any()
