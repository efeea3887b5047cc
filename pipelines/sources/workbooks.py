"""Reads the cells of a workbook's sheet as text, with fastexcel."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from xml.etree import ElementTree

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name
from gdfm.pipelines.sources.databases import choice_error
from gdfm.pipelines.sources.source import Source

MAX_UNPACKED_BYTES = 2**30
MAX_CELLS = 30_000_000
_WORKBOOK, _RELATIONS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,3})([0-9]{1,7})"[^>/]*>')
_ERROR_CELL = re.compile(rb' t="e"(?=[^<>]*>(?:<f[^<>]*/>|<f[^<>]*>[^<]*</f>)?<v>(?!#N/A<))')
_UNCALCULATED_CELL = re.compile(
    rb"<c ([^<>]*)>(?:<f[^<>]*/>|<f[^<>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>"
)
_LONG_NUMBER = r"^-?[0-9]{16,}$"
_FRACTION = r"^-?[0-9]+\.[0-9]+$"
_REMEDY = "Save the sheet as CSV."


def is_workbook(source: Source) -> bool:
    with source.open() as file, suppress(zipfile.BadZipFile):
        return _WORKBOOK in zipfile.ZipFile(file).namelist()
    return False


def read_sheet(source: Source, decimal: str) -> pl.DataFrame:
    """Return the cells from row 1 on. Dates are in ISO 8601, and numbers have this decimal mark."""
    import fastexcel

    name = source.name.removesuffix(f"#{source.sheet}")
    with source.open() as file:
        content = file.read(MAX_UNPACKED_BYTES)
    with _naming_faults(name), zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise GdfmError(f"{name} unpacks to more than the limit of 1 GiB. {_REMEDY}")
        sheet, member = _choose_sheet(archive, name, source.sheet)
        rows, columns = _extent(archive, member)
        if rows * columns > MAX_CELLS:
            raise GdfmError(
                f"{source.name} spans {rows:,} rows and {columns:,} columns, and the limit is "
                f"{MAX_CELLS:,} cells. Delete any stray cell far from the table. Or: {_REMEDY}"
            )
        workbook = fastexcel.read_excel(_with_faults_as_text(archive, member) or content)

        def load(kind: Any) -> pl.DataFrame:
            cells = workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind)
            return pl.DataFrame(cells.to_arrow())

        cells = load("string")
        if decimal == "," or any(column.str.contains(_LONG_NUMBER).any() for column in cells):
            are_numbers = load("boolean").select(pl.all().is_not_null())  # no text is a boolean
            cells = cells.with_columns(
                _with_numbers_marked(column, are_numbers[column.name], decimal) for column in cells
            )
    return cells


def _with_faults_as_text(archive: zipfile.ZipFile, member: str) -> bytes | None:
    """Return the workbook with text for a sheet's errors, if it has any, as it would be in CSV.

    fastexcel reads `#REF!` and a formula that was never calculated as blanks, which would silently
    lose a conversion. `#N/A` is meant as a blank.
    """

    def as_text(cell: re.Match[bytes]) -> bytes:
        if b't="str"' in cell[1]:  # it was calculated, and gave an empty text
            return cell[0]
        place = re.sub(rb' ?\bt="\w+"', b"", cell[1])
        return b'<c %s t="str"><v>#NOT CALCULATED: save it in Excel</v></c>' % place

    sheet = archive.read(member)
    sheet, errors = _ERROR_CELL.subn(b' t="str"', sheet)
    marked = _UNCALCULATED_CELL.sub(as_text, sheet) if b"</f>" in sheet else sheet
    if not errors and marked == sheet:
        return None
    with zipfile.ZipFile(content := io.BytesIO(), "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            copy.writestr(name, marked if name == member else archive.read(name))
    return content.getvalue()


def _with_numbers_marked(cells: pl.Series, is_number: pl.Series, decimal: str) -> pl.Series:
    """Spell the numbers that have lost digits as Excel shows them, which no id may be."""
    long = cells.filter(is_number & cells.str.contains(_LONG_NUMBER)).unique()
    # Excel keeps 15 digits, and other writers 53 bits. Times in microseconds start with a 1.
    are_cut = long.str.ends_with("0").all() and not long.str.starts_with("1").all()
    rounded = {text: f"{float(text):.14E}" for text in long if are_cut or abs(int(text)) >= 2**53}
    marked = cells.replace(rounded)
    if decimal == ",":
        marked = marked.str.replace(".", ",", literal=True).zip_with(
            cells.str.contains(_FRACTION).fill_null(False), marked
        )
    return marked.zip_with(is_number, cells)


def _choose_sheet(archive: zipfile.ZipFile, name: str, wanted: str) -> tuple[str, str]:
    """Return a sheet's name and its file. Hidden and empty sheets are read only by name."""
    targets = {
        relation.get("Id"): relation.get("Target", "").lstrip("/").removeprefix("xl/")
        for relation in ElementTree.fromstring(archive.read(_RELATIONS))
    }
    members, shown = dict[str, str](), []
    for sheet in ElementTree.fromstring(archive.read(_WORKBOOK)).iterfind(".//{*}sheet"):
        relation = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        members[sheet.attrib["name"]] = f"xl/{targets[relation]}"
        if sheet.get("state", "visible") == "visible":
            shown.append(sheet.attrib["name"])
    if wanted:
        found = [sheet for sheet in members if plain_name(sheet) == plain_name(wanted)]
        found = [wanted] if wanted in found else found
    else:
        found = [sheet for sheet in shown if _has_cells(archive, members[sheet])] or shown[:1]
    if len(found) != 1:
        raise choice_error(name, wanted, found or list(members), "sheet")
    return found[0], members[found[0]]


def _has_cells(archive: zipfile.ZipFile, member: str) -> bool:
    return any(b"v>" in piece or b"is>" in piece for piece in _pieces(archive, member))


def _extent(archive: zipfile.ZipFile, member: str) -> tuple[int, int]:
    """Return the last row and column. fastexcel takes memory for every cell up to those."""
    rows, letters = 0, {b"A"}
    for piece in _pieces(archive, member):
        if places := _FILLED_CELL.findall(piece):
            rows = max(rows, int(places[-1][1]))
            letters.update(column for column, _ in places)
    last = max(letters, key=lambda column: (len(column), column))
    return rows, sum((letter - ord("@")) * 26**place for place, letter in enumerate(last[::-1]))


def _pieces(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    """Yield a file in pieces that overlap by more than a tag."""
    with archive.open(member) as file:
        tail = b""
        while piece := file.read(2**20):
            yield tail + piece
            tail = piece[-200:]


@contextmanager
def _naming_faults(name: str) -> Iterator[None]:
    from fastexcel import FastExcelError

    try:
        yield
    except (
        FastExcelError,
        zipfile.BadZipFile,
        zlib.error,
        ElementTree.ParseError,
        KeyError,
    ) as error:
        cause = str(error).splitlines()[0]
        raise GdfmError(f"{name} is a damaged workbook ({cause}). Save it again.") from error
