"""Excel workbooks, and the files of prompts and texts that may be workbooks too."""

import datetime
import json
import re
from zipfile import ZipFile

import pytest
from openpyxl import Workbook

from sai.files.fields import Columns
from sai.files.prompts import read_prompts, read_texts
from sai.training.sources import FORMAT_1_FILES, read_examples

HEADER = ["Câu hỏi", "Trả lời"]


@pytest.fixture
def book():
    book = Workbook()
    book.active.title = "Giá"
    return book


def fill(sheet, *rows):
    for row in rows:
        sheet.append(row)
    return sheet


def save(book, folder, pattern="", replacement=""):
    """Save the workbook, with an edit to its first sheet that openpyxl cannot make."""
    book.save(folder / "plain.zip")
    with ZipFile(folder / "plain.zip") as plain, ZipFile(folder / "faq.xlsx", "w") as edited:
        for name in plain.namelist():
            text = plain.read(name).decode()
            edited.writestr(name, re.sub(pattern, replacement, text) if "sheet1" in name else text)
    return str(folder / "faq.xlsx")


def rows_of(path):
    return [(each.where.partition(", ")[2], *each.texts) for each in read_examples(path)]


def test_titles_headings_and_merged_cells(book, tmp_path):
    sheet = fill(
        book.active,
        [None, "Hỏi đáp tháng 3"],
        [],
        [None, "STT", "Câu\u00a0hỏi\n", "Trả lời", "Người soạn"],
        [None, None, None, None, "Tên"],
        [None, "I", "Giao hàng"],
        [None, 1, "Phí ship?", "30K_x000D_\nMã FREESHIP", "#N/A", "một ghi chú"],
        [None, 2, "Ship bao nhiêu?"],
        [None, 3, "Mấy ngày?", "Hai"],
        [],
        [None, 4],
    )
    for area in ["B1:E1", "C3:C4", "D3:D4", "C5:E5", "D6:D7", "C8:C9", "D8:D9"]:
        sheet.merge_cells(area)
    assert rows_of(save(book, tmp_path, r'<dimension ref="[^"]*"', '<dimension ref="A1"')) == [
        ("sheet Giá, row 6", "Phí ship?", "30K\nMã FREESHIP"),
        ("sheet Giá, row 7", "Ship bao nhiêu?", "30K\nMã FREESHIP"),
        ("sheet Giá, row 8", "Mấy ngày?", "Hai"),
    ]


def test_every_visible_sheet_with_a_header_is_read(book, tmp_path, caplog):
    fill(book.active, ["Ghi chú", "Ngày"], ["a", "b"])
    fill(book.create_sheet("Một"), HEADER, ["a", "b"])
    fill(book.create_sheet("Cũ"), HEADER, ["c", "d"]).sheet_state = "hidden"
    fill(book.create_sheet("Hai"), HEADER[::-1], ["f", "e"])
    book.create_sheet("Trống")
    path = save(book, tmp_path)
    assert rows_of(path) == [("sheet Một, row 2", "a", "b"), ("sheet Hai, row 2", "e", "f")]
    assert [message.partition(": ")[2] for message in caplog.messages] == [
        "the hidden sheet Cũ is left out",
        "the sheet Giá is left out, since its columns are `Ghi chú`, `Ngày`",
    ]
    with pytest.raises(ValueError, match=r"found are `Câu hỏi`, `Trả lời`; expected `x`"):
        list(read_examples(path, Columns(answer="x")))


def test_a_folder_gives_its_workbooks_except_to_a_run_that_began_without(book, tmp_path):
    fill(book.active, HEADER, ["a", "b"])
    save(book, tmp_path)
    (tmp_path / "more.csv").write_text("question,answer\nc,d")
    assert [row[1] for row in rows_of(str(tmp_path))] == ["a", "c"]
    assert [e.texts for e in read_examples(str(tmp_path), kinds=FORMAT_1_FILES)] == [["c", "d"]]


MOMENT = datetime.datetime(2024, 2, 1, 14, 5, 9)
SHOWN = [
    ("007", "General", "007"),
    (1190000, "General", "1190000"),
    (84901234567.0, "General", "84901234567"),
    (0.1 + 0.2, "General", "0.3"),
    (-2.5, "@", "-2.5"),
    (True, "General", "TRUE"),
    (901234567, "0000000000", "0901234567"),
    (901234567, r"0000\ 000\ 000", "0901 234 567"),
    (1190000, '#,##0"đ"', "1,190,000đ"),
    (-1234.5, r"#,##0.00\ [$₫-42A]", "-1,234.50 ₫"),
    (-1500, r'_(* #,##0_);_(* \(#,##0\);_(* "-"_);_(@_)', "(1,500)"),
    (0, '#,##0;-#,##0;"Miễn phí"', "Miễn phí"),
    (0.125, "0%", "13%"),
    (0.075, "0.0#%", "7.5%"),
    (2.675, "0.00", "2.68"),
    (3, 'General" ngày"', "3 ngày"),
    (1500000, '0.0,," triệu"', "1500000"),
    (0.5, "# ?/?", "0.5"),
    (MOMENT.date(), "mm-dd-yy", "01/02/2024"),
    (MOMENT, "yyyy-mm-dd hh:mm:ss", "2024-02-01 14:05:09"),
    (MOMENT, '[$-42A]"ngày" d "tháng" m;@', "ngày 1 tháng 2"),
    (MOMENT, "d-mmm-yy", "1-Feb-24"),
    (MOMENT.time(), "h:mm AM/PM", "2:05 PM"),
    (datetime.time(8), "h:mm", "8:00"),
    (datetime.timedelta(hours=48), "[h]:mm", "48:00"),
]


def test_a_cell_is_read_as_it_is_shown(book, tmp_path):
    sheet = fill(book.active, HEADER)
    for value, number_format, _ in SHOWN:
        sheet.append(["a", value])
        sheet.cell(sheet.max_row, 2).number_format = number_format
    assert [row[2] for row in rows_of(save(book, tmp_path))] == [shown for _, _, shown in SHOWN]


def test_a_formula_gives_its_stored_result_or_an_error(book, tmp_path):
    fill(book.active, HEADER, ["a", "=1+1"])
    assert rows_of(save(book, tmp_path, "<v ?/>|<v></v>", "<v>2</v>"))[0][2] == "2"
    with pytest.raises(
        ValueError, match=r"row 2: the cell under `Trả lời` holds a formula with no"
    ):
        rows_of(save(book, tmp_path))
    book.active["B2"] = "#REF!"
    with pytest.raises(ValueError, match="holds the error #REF!"):
        rows_of(save(book, tmp_path))


def test_a_workbook_past_the_limit_is_not_unpacked(book, tmp_path, monkeypatch):
    monkeypatch.setattr("sai.files.workbooks.MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ValueError, match="unpacks to over 1,000 bytes"):
        rows_of(save(book, tmp_path))


def test_a_row_past_excels_last_is_refused(book, tmp_path, monkeypatch):
    monkeypatch.setattr("sai.files.workbooks.MAX_ROWS", 100)
    fill(book.active, HEADER, ["a", "b"])
    with pytest.raises(ValueError, match="the sheet Giá has over 100 rows"):
        rows_of(save(book, tmp_path, '<row r="2"', '<row r="9000000000"'))


def test_prompts_and_texts_from_a_workbook(book, tmp_path):
    fill(book.active, ["ID", "Tin nhắn", "context"], [7, "Alo"], [8, 2024, "Năm"])
    path = save(book, tmp_path)
    places = [{"sheet": "Giá", "line": 2, "id": "7"}, {"sheet": "Giá", "line": 3, "id": "8"}]
    prompts = [[{"role": "user", "content": text}] for text in ["Alo", "2024"]]
    assert list(read_prompts(path, None, Columns("tin nhắn"))) == list(
        zip(places, prompts, strict=True)
    )
    texts = list(read_texts(path, Columns(text="tin nhắn")))
    assert texts == [(places[0], "Alo", None), (places[1], "2024", "Năm")]
    with pytest.raises(ValueError, match=r"`ID`, `Tin nhắn`, `context`; .*--text-column"):
        list(read_texts(path))


def test_prompts_in_sharegpt_form_and_as_lists_of_wordings(tmp_path):
    rows = [{"conversations": [{"from": "human", "value": "a"}]}, {"question": ["b", "c"]}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    prompts = read_prompts(str(tmp_path / "a.jsonl"))
    found = [(place["line"], chat[0]["content"]) for place, chat in prompts]
    assert found == [(1, "a"), (2, "b"), (2, "c")]
