"""Restore some columns of an Excel workbook by editing the text of their cells inside the archive.

Loading and saving the workbook with a library would lose its charts, and whatever else the library
does not know. Here every other byte of every part stays.
"""

import html
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

from ..files.tables import find_sheet_headers
from .edits import Edit, apply_edits
from .tables import Restore, column_indices, header_with, restore_cells

CARRIAGE_RETURN = "_x000D_"

# Some programs put a namespace prefix on every tag.
_CELL = re.compile(
    r"<(?P<prefix>(?:\w+:)?)c(?P<attributes>\s[^>]*[^/>])>(?P<body>.*?)</(?P=prefix)c>", re.DOTALL
)
_SHARED_STRING = re.compile(r"<(?:\w+:)?si\s*(?:/>|>(.*?)</(?:\w+:)?si>)", re.DOTALL)
_RUN = re.compile(r"(<(?:\w+:)?t(?:\s[^>]*[^/>])?>)([^<]*)")  # text with one formatting
_TYPE = re.compile(r"""(?<=\st=["'])(s|inlineStr)(?=["'])""")
_REFERENCE = re.compile(r"""\sr=["']([A-Z]+)(\d+)""")


def restore_workbook(path: Path, out: Path, columns: Sequence[str], restore: Restore) -> None:
    """Write a copy of the workbook to `out`. Every visible sheet that has the columns counts."""
    from openpyxl.utils import get_column_letter

    headers = find_sheet_headers(path, *header_with(columns))
    with ZipFile(path) as source, ZipFile(out, "w") as target:
        sheet_parts, strings = _read_index(source)
        edited = {}
        for sheet, header_row, names in headers:
            letters = {get_column_letter(index + 1) for index in column_indices(names, columns)}
            xml = source.read(sheet_parts[sheet]).decode()
            cells = _text_cells(xml, letters, header_row, strings, f"{path}, sheet {sheet}")
            edited[sheet_parts[sheet]] = _rewrite(xml, cells, restore)
        for part in source.infolist():
            target.writestr(part, edited.get(part.filename) or source.read(part.filename))


def _read_index(archive: ZipFile) -> tuple[dict[str, str], list[str]]:
    """The part that holds each sheet, and the XML of each string that cells share."""

    def links(part: str) -> dict[str, tuple[str, str]]:
        """By its id, the kind and the name of each part that this one points to."""
        folder, name = posixpath.split(part)
        tree = ElementTree.fromstring(archive.read(posixpath.join(folder, "_rels", f"{name}.rels")))
        return {
            link.attrib["Id"]: (
                posixpath.basename(link.attrib["Type"]),
                posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/"),
            )
            for link in tree
        }

    workbook = dict(links("").values())["officeDocument"]
    parts = links(workbook)
    sheets = {
        sheet.attrib["name"]: parts[value][1]
        for sheet in ElementTree.fromstring(archive.read(workbook)).iterfind(".//{*}sheet")
        for key, value in sheet.attrib.items()
        if key.endswith("}id")
    }
    shared = dict(parts.values()).get("sharedStrings")
    return sheets, _SHARED_STRING.findall(archive.read(shared).decode()) if shared else []


def _text_cells(
    xml: str, letters: set[str], header_row: int, strings: Sequence[str], where: str
) -> list[tuple[re.Match[str], str]]:
    """Each cell of typed text under the header, with a body that holds the text itself."""
    cells = []
    for cell in _CELL.finditer(xml):
        if not (kind := _TYPE.search(cell["attributes"])):
            continue  # a number, a date or a formula
        if not (reference := _REFERENCE.search(cell["attributes"])):
            raise ValueError(f"{where}: the cells have no addresses; save the file again in Excel")
        if reference[1] in letters and int(reference[2]) > header_row:
            body = cell["body"]
            # Cells of other columns may share a string, so this cell gets a copy of its own.
            if kind[0] == "s" and (index := re.search(r">\s*(\d+)\s*<", body)):
                body = f"<is>{strings[int(index[1])]}</is>"
                body = re.sub(r"(</?)(?:\w+:)?(?=\w)", rf"\1{cell['prefix']}", body)
            cells.append((cell, body))
    return cells


def _rewrite(xml: str, cells: Sequence[tuple[re.Match[str], str]], restore: Restore) -> str:
    texts = ["".join(map(_run_text, _RUN.finditer(body))) for _, body in cells]
    restored = restore_cells(texts, restore)
    edits = []
    for (cell, body), text in zip(cells, texts, strict=True):
        if restored.get(text, text) != text:
            edits.append(Edit(*cell.span("attributes"), _TYPE.sub("inlineStr", cell["attributes"])))
            edits.append(Edit(*cell.span("body"), _fill_runs(body, restored[text])))
    return apply_edits(xml, edits)


def _run_text(run: re.Match[str]) -> str:
    # In XML, a line ending that is not escaped reads as a line feed.
    return html.unescape(re.sub(r"\r\n?", "\n", run[2])).replace(CARRIAGE_RETURN, "\r")


def _fill_runs(body: str, text: str) -> str:
    """Deal the new text out to the runs, so that each letter keeps its formatting."""
    carriage_return = CARRIAGE_RETURN if CARRIAGE_RETURN in body else "&#13;"

    def fill(run: re.Match[str]) -> str:
        nonlocal text
        length = len(_run_text(run)) if _RUN.search(body, run.end()) else len(text)
        share, text = text[:length], text[length:]
        return run[1] + html.escape(share, quote=False).replace("\r", carriage_return)

    return _RUN.sub(fill, body)
