import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shards.errors import InputError
from shards.tables import Table, undate

cells = st.text("abzé ,;'\"|7", max_size=8).map(lambda text: f"x{text}".strip())


@given(
    st.lists(st.tuples(cells, cells), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([[], [["A title"], []], [["Faces", "2024"], ["", ""]]]),
    st.sampled_from([["file", "age_group"], [" File", "Age Group "], ["PATH", "AGE_GROUP"]]),
)
def test_however_a_table_is_saved_its_rows_are_the_same(
    tmp_path_factory, rows, separator, encoding, ending, quoting, title, header
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows([*title, header, *rows[:1], [], ["", ""], header, *rows[1:]])
    path = tmp_path_factory.getbasetemp() / "table.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    assert list(Table(path, ["file|path", "age_group"])) == [{"file": file, "age_group": age} for file, age in rows]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("name,age\na,1", "header with file"),
        ("file,age,Age\na,1,2", "line 1: more than one column is 'age'"),
        ("file,age\na,1\nb,1,5", "line 3: 3 cells"),
        ('file,age\na,"1\nb,2\nc,3\n', "line 2: a quote opens"),
    ],
)
def test_an_ambiguous_table_is_refused_by_line(tmp_path, text, says):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=says):
        list(Table(tmp_path / "table.csv", ["file"]))


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (["9-Mar", "03-Sep", "3/9/2019", "2021-03-09 00:00:00", "03. Sep", "09. Mär"], "3-9"),
        (["19-Oct", "Oct-19", "10/19/2009", "2019-10-01", "Okt 19"], "10-19"),
    ],
)
def test_dates_are_read_back_as_the_ranges_they_were(cells, meant):
    assert {undate(cell, ["0-2", "3-9", "10-19"]) for cell in cells} == {meant}
    assert undate("4-Mar", ["0-2", "3-9", "10-19"]) == "4-Mar"
