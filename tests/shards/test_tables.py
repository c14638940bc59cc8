import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shards.errors import InputError
from shards.tables import undate
from shards.tables.reading import read_table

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
    table = read_table(path, ["file", "path"])
    assert list(table.columns)[1] == "age_group"
    assert list(zip(*(column.to_list() for column in table.columns.values()), strict=True)) == rows


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("file,age,Age\na,1,2", "more than one column is called 'age'"),
        ('file,sex,age\na,m,1\nb,"f,40', "line 3: a quote opens"),
        ("file,age\na,1\nb,1,5", "line 3: 3 cells"),
        ('file,age\na,"1\nb,2\nc,3\n', "line 2: a quote opens"),
    ],
)
def test_an_ambiguous_table_is_refused_by_line(tmp_path, text, says):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=says):
        read_table(tmp_path / "table.csv", ["file"])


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


@pytest.mark.parametrize(
    "content",
    [
        "file,group\n1.jpg,âgé\n".encode() + "2.jpg,âgé\n".encode("cp1252"),
        "file,group\n1.jpg,a\n2.jpg,мужской\n".encode("cp1251"),
        "file,group\n1.jpg,a\n2.jpg,男\n".encode("gbk"),
        "file,group\n1.jpg,a\n2.jpg,女性\n".encode("shift_jis"),
        "file,group\n1.jpg,a\n2.jpg,młody\n".encode("cp1250"),
        "file,group\n1.jpg,a\n2.jpg,Kadın\n".encode("cp1254"),
        "file,group\n1.jpg,a\n2.jpg,männlich\n".encode("mac_roman"),
    ],
    ids=["mixed", "cp1251", "gbk", "shift_jis", "cp1250", "cp1254", "mac_roman"],
)
def test_text_that_would_be_garbled_is_refused_by_line(tmp_path, content):
    (tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(InputError, match="line 3: this is not UTF-8"):
        read_table(tmp_path / "table.csv", ["file"])


def cells_of(path):
    return {name: column.to_list() for name, column in read_table(path, ["file"]).columns.items()}


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("a.jpg 1\nmy b.jpg 2\n", ["1", "2"]),
        ("a.jpg\tEast Asian\r\n\r\nmy b.jpg\tWhite", ["East Asian", "White"]),
        ("a.jpg  East Asian\nmy b.jpg White\n", ["East Asian", "White"]),
        ("2\na.jpg,x\nmy b.jpg,y\n", ["x", "y"]),
        ("```csv\nfile,label\na.jpg,x\nmy b.jpg\n```\n", ["x", None]),
        ("| file | label |\n|---|---|\n| a.jpg | x |\n| my b.jpg | y |\n", ["x", "y"]),
        ('file, label\na.jpg, "x, y"\nmy b.jpg,"two\nlines",,\n', ["x, y", "two\nlines"]),
        ("file,label\na.jpg,Größe\nmy b.jpg,ação\n", ["Größe", "ação"]),
    ],
)
def test_lists_and_pasted_tables(tmp_path, text, labels):
    (tmp_path / "list.txt").write_bytes(text.encode("cp1252"))
    assert cells_of(tmp_path / "list.txt") == {"file": ["a.jpg", "my b.jpg"], "label": labels}


def test_lines_are_counted_through_empty_short_and_long_rows(tmp_path):
    (tmp_path / "table.csv").write_text('Title\n\nfile,a,b\n\n1,x\n2,"two\nlines",y\n,,\n3,z,z\n')
    assert read_table(tmp_path / "table.csv", ["file"]).lines.tolist() == [5, 6, 9]


def test_a_quote_that_swallows_more_than_a_block_is_refused_by_line(tmp_path, monkeypatch):
    monkeypatch.setattr("shards.tables.delimited.BLOCK_BYTES", 256)
    (tmp_path / "table.csv").write_text('file,a\n1.jpg,x\n2.jpg,"y\n' + "3.jpg,z\n" * 500)
    with pytest.raises(InputError, match="line 3: a quote opens"):
        read_table(tmp_path / "table.csv", ["file"])
