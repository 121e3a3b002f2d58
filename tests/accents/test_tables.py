"""Tables are restored here by a stand-in that marks every o, so that each change can be told."""

import csv
import io
import random
import re
from zipfile import ZipFile

import pytest

from sai.accents import tables
from sai.accents.tables import restore_csv


def mark(texts):
    return [text.replace("o", "ô") for text in texts]


@pytest.mark.parametrize("seed", range(30))
def test_only_the_named_columns_of_a_csv_change(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "ROWS_AT_ONCE", 3)
    rng = random.Random(seed)
    pieces = ["toi", "o", " o", ",", ";", "\t", '"', "\n", "\r\n", "a@b.com", "007"]
    rows = [["".join(rng.choices(pieces, k=rng.randrange(4))) for _ in "abcd"] for _ in range(9)]
    rows = [[cell.lstrip(" ") for cell in row[: rng.choice([0, 2, 4, 4, 4])]] for row in rows]
    dialect = {
        "delimiter": rng.choice(",;\t"),
        "lineterminator": "\r\n",
        "quoting": rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    }
    top = [*rng.choice([[], [["Bao cao"], []]]), ["so", "Ho  Ten", "", "noi o"]]
    start = rng.choice(["", "\ufeff"])

    def written(rows):
        csv.writer(file := io.StringIO(), **dialect).writerows(top + rows)
        return start + file.getvalue()

    (path := tmp_path / "t.csv").write_bytes(written(rows).encode())
    marked = [[mark([cell])[0] if i % 2 else cell for i, cell in enumerate(row)] for row in rows]
    assert "".join(restore_csv(path, ["NOI O", "ho_ten"], mark)) == written(marked)


def test_a_cell_is_restored_alone_once_and_never_as_a_formula(tmp_path):
    (path := tmp_path / "t.csv").write_text('ten\nho, ten\n"noi ""o"""\nho, ten\n=cos(1)\n=)) to')
    asked = []
    parts = restore_csv(path, ["ten"], lambda texts: asked.extend(texts) or mark(texts))
    assert "".join(parts) == 'ten\nhô, ten\n"nôi ""ô"""\nhô, ten\n=cos(1)\n=)) tô'
    assert asked == ["ho, ten", 'noi "o"', "=)) to"]


@pytest.mark.parametrize("prefix", ["", "x:"])
def test_a_workbook_keeps_all_but_the_text_of_those_cells(prefix, tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    xlsxwriter = pytest.importorskip("xlsxwriter")  # it shares strings, as Excel does
    from sai.accents.workbooks import restore_workbook

    with xlsxwriter.Workbook(tmp_path / "plain.xlsx") as book:
        sheet, bold = book.add_worksheet("Đơn & hàng"), book.add_format({"bold": True})
        rows = [["Bao cao"], ["ma", "noi o"], ["toi", "toi"], [1, "<o> & o\r\no"], [2, 5], [3]]
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        sheet.write_formula("B6", '="to"', value="to")
        sheet.write_rich_string("B7", "co", bold, "n ong")
        sheet.write_blank("B8", None, bold)
        sheet.write("B9", "bo", bold)
        chart = book.add_chart({"type": "bar"})
        chart.add_series({"values": [sheet.name, 3, 0, 5, 0]})
        sheet.insert_chart("D2", chart)
        book.add_worksheet("Khác").write_column("A1", ["khac", "toi"])
    with ZipFile(tmp_path / "plain.xlsx") as plain, ZipFile(tmp_path / "in.xlsx", "w") as source:
        parts = {name: plain.read(name) for name in plain.namelist()}
        # Excel on Windows writes a cell's line feed as CR LF.
        parts["xl/sharedStrings.xml"] = parts["xl/sharedStrings.xml"].replace(b"\n", b"\r\n")
        if prefix:
            xml = re.sub(rb"(</?)(?=\w)", rb"\1x:", parts["xl/worksheets/sheet1.xml"])
            parts["xl/worksheets/sheet1.xml"] = xml.replace(b"xmlns=", b"xmlns:x=")
        for name, data in parts.items():
            source.writestr(name, data)

    restore_workbook(tmp_path / "in.xlsx", tmp_path / "out.xlsx", ["Noi o"], mark)
    with ZipFile(tmp_path / "out.xlsx") as out:
        assert out.namelist() == list(parts)
        assert [n for n in parts if out.read(n) != parts[n]] == ["xl/worksheets/sheet1.xml"]
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx", rich_text=True).active
    cells = [str(cell.value) for cell in sheet["B"][1:]]
    assert cells == ["noi o", "tôi", "<ô> & ô_x000D_\nô", "5", '="to"', "côn ông", "None", "bô"]
    assert sheet["A3"].value == "toi" and sheet["B9"].font.b
    assert sheet["B7"].value[1].text == "n ông" and sheet["B7"].value[1].font.b
