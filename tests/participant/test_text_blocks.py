"""Reading text many lines at a time gives what reading it row by row gives."""

import csv
import io
import random

import numpy as np
import pytest

from fairsum_federation.errors import InputError
from fairsum_participant.data import limits
from fairsum_participant.data.formats import split_lines, tabulation, text, text_blocks
from fairsum_participant.data.formats.split_lines import SplitLines
from tests.support.growth import at_most_calls
from tests.support.tables import cells, read

VALUES = {
    "sex": ["F", "M", "F", "M", "", " F", "Total"],
    "score": ["1", "2.5", "3,25", "-4", "1.234,5", "", "17"],
    "y": ["0", "1"],
    "note": ["", "ok", "Zürich", "sum", "a b", "a, b; c", 'a "b"', "two\nlines", "x\r\n", "\\"],
    "id": ["#1", "s2", "É3", "4", "5", ""],
}
ODD_CELLS = ['5" tall', '"', '"open', '"a"b', '"a" ', '  "a"', '"a\\"b"', '""', '"""', "\0", "  "]
ODD_LINES = ["", " ", "# a note", "(9 rows affected)", "\ufeff", "Total"]


def awkward_file(seed):
    """The bytes of a table with some of the habits and faults that real files have."""
    draw = random.Random(seed)
    separator = draw.choice(",,,;;\t| §")
    names = draw.sample(list(VALUES), len(VALUES))[: draw.choice([1, 2, 5, 5, 5, 5])]
    gap = separator + draw.choice(["", "", "", " ", "   "])
    ending = draw.choice(["", "", "", separator])
    quote_all = draw.random() < 0.3
    oddness = draw.choice([0, 0.02, 0.02, 0.1])

    def written(cell):
        needs_quotes = quote_all or set(cell) & {separator, '"', "\n"}
        return '"' + cell.replace('"', '""') + '"' if needs_quotes else cell

    header = gap.join(map(written, names))
    lines = [f"sep={separator}"] if separator == "§" else draw.choice([[], [], ["A title", ""]])
    lines.append(header)
    for _ in range(draw.randrange(30, 120)):
        row = [written(draw.choice(VALUES[name])) for name in names]
        if draw.random() < oddness:
            row[draw.randrange(len(row))] = draw.choice(ODD_CELLS)
        if draw.random() < oddness / 4:
            row = draw.choice([row[:-1], [*row, ""], [*row, "more"]])
        if draw.random() < oddness:
            numbers = ["7"] * (len(row) - 1)
            blanks = [""] * (len(row) - 1)
            odd = [
                ["Total", *numbers],
                ["", "SUM", *numbers[1:]],
                ["The end", *blanks],
                ["", *blanks],
            ]
            lines.append(draw.choice([*ODD_LINES, header, *(gap.join(r) + ending for r in odd)]))
        lines.append(gap.join(row) + ending)
    lines += draw.choice([[], [], [""], [draw.choice(ODD_LINES)]])
    breaks = draw.choice([["\n"], ["\n"], ["\r\n"], ["\r"], ["\n", "\r\n", "\r"]])
    content = "".join(line + draw.choice(breaks) for line in lines)
    content = content.rstrip("\r\n") if draw.random() < 0.3 else content
    encoding = draw.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"])
    named = encoding if encoding in ("utf-16", "cp1252") else None
    return content.encode(encoding, "replace"), names[: draw.randint(1, 4)], named


def outcome(path, names, encoding):
    try:
        table = read(path, names, encoding=encoding, row_keys=True)
    except InputError as error:
        return str(error)
    columns = {name: (list(c.cells), c.positions.tolist()) for name, c in table.columns.items()}
    numbers = table.row_numbers.tolist()
    return columns, numbers, table.empty_rows, table.row_keys.tolist(), table.notes, table.advice


@pytest.fixture
def small_blocks(monkeypatch):
    """Lets a file of a hundred rows have several blocks."""
    monkeypatch.setattr(tabulation, "_ROWS_IN_A_CHUNK", 12)
    monkeypatch.setattr(text_blocks, "_BLOCK", 400)
    monkeypatch.setattr(text_blocks, "_BLOCK_PER_COLUMN", 0)
    monkeypatch.setattr(text_blocks, "_WORTHWHILE_LINES", 1)
    monkeypatch.setattr(text_blocks, "_WORTHWHILE_SHARE", 0.2)
    monkeypatch.setattr(text_blocks, "_BLOCKS_BEFORE_ANOTHER_TRY", 1)
    monkeypatch.setattr(text_blocks, "_MOST_OTHERS", 3)


def row_by_row(monkeypatch, *arguments):
    """The outcome if every line goes through the csv module."""
    with monkeypatch.context() as patch:
        patch.setattr(text, "tabulate", lambda *given: tabulation.tabulate(*given[:-1]))
        patch.delattr(split_lines.SplitLines, "__init__")
        return outcome(*arguments)


@pytest.mark.usefixtures("small_blocks")
def test_awkward_files_give_the_same_table_notes_and_errors(tmp_path, monkeypatch):
    path = tmp_path / "rows.csv"
    refused = 0
    for seed in range(300):
        content, names, encoding = awkward_file(seed)
        path.write_bytes(content)
        found = outcome(path, names, encoding)
        assert found == row_by_row(monkeypatch, path, names, encoding), seed
        refused += isinstance(found, str)
    assert 30 < refused < 150


@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_a_regular_line_has_the_cells_that_the_csv_module_finds(separator):
    draw = random.Random(0)
    signs = [*'aé\\  """\n\r', "\r\n", *separator * 4]
    content = "".join(draw.choices(signs, k=40_000))
    split = SplitLines(content.encode(), separator)
    lines = list(io.StringIO(content, newline=""))
    assert list(map(split.line, range(len(split)))) == lines
    regular = [n for n, line in enumerate(lines) if split.is_regular[n] and line.strip("\r\n")]
    assert sum('"' in lines[n] for n in regular) > 100
    for n in regular:
        found = split.packed(split.first_cells[n] + np.arange(split.lengths[n])).to_pylist()
        (row,) = csv.reader([lines[n]], delimiter=separator, skipinitialspace=True, strict=True)
        assert [cell.decode() for cell in found] == row


@pytest.mark.parametrize(
    "line", ["F,1.5,0\n", '"F","1,5","0"\r\n', "F;  1,5; 0;\r", ',"a ""b""",F,1,0\n', "F  1.5  0\n"]
)
def test_plain_records_are_not_read_one_by_one(tmp_path, line):
    separator = ";" if ";" in line else "," if "," in line else " "
    names = ["id", "note"] * line.startswith(",") + ["sex", "score", "y"]
    (tmp_path / "rows.csv").write_text(separator.join(names) + "\n" + line * 100_000, newline="")
    read(tmp_path / "rows.csv")  # so that no import is counted
    with at_most_calls(50_000):
        table = read(tmp_path / "rows.csv", row_keys=True)
    assert cells(table, "sex") == ["F"] * 100_000


@pytest.mark.parametrize(
    ("limit", "message"),
    [("LONGEST_ROW", "row 502 has more than 50 characters"), ("LONGEST_CELL", r"row 502 .*\(50\)")],
)
def test_the_limits_hold_far_down_a_file(tmp_path, monkeypatch, request, limit, message):
    before = csv.field_size_limit()
    request.addfinalizer(lambda: csv.field_size_limit(before))
    monkeypatch.setattr(limits, limit, 50)
    plain = "F,1,0,ok\n" * 500
    (tmp_path / "rows.csv").write_text(f"sex,score,y,note\n{plain}F,1,0,{'a' * 51}\n{plain}")
    with pytest.raises(InputError, match=message):
        read(tmp_path / "rows.csv")


@pytest.mark.parametrize(
    ("line", "message"),
    [(b'"F"x,1\n', "row 502 is not valid CSV"), (b"F,1,0\n", "not valid utf-8")],
)
def test_bytes_that_cannot_be_decoded_hide_no_earlier_fault(tmp_path, line, message):
    plain = b"F,1,0\n" * 500
    (tmp_path / "rows.csv").write_bytes(
        b"sex,score,y\n" + plain + line + plain * 20 + b"\xe9,1,0\n"
    )
    with pytest.raises(InputError, match=message):
        read(tmp_path / "rows.csv", encoding="utf-8")
