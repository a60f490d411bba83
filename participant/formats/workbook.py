"""Excel and OpenDocument workbooks. A formula counts by the value that was saved with it."""

from collections.abc import Sequence
from pathlib import Path

from federation.errors import InputError
from participant.table import HEADER_WITHIN, Table, Wanted, faults_error, stored_cell, tabulate

_Rows = Sequence[Sequence[object]]


def read_workbook(path: Path, wanted: Wanted) -> Table:
    """The table is on the one sheet that has all the wanted columns."""
    sheets = {
        name: (rows, *_find_header(rows, wanted)) for name, rows in _sheets(path).items() if rows
    }
    if not sheets:
        raise faults_error(str(path), ["it is empty."])
    complete = [
        name for name, (*_, found) in sheets.items() if found == wanted.found_in(wanted.names)
    ]
    if complete[1:]:
        names = " and ".join(map(repr, complete))
        fault = f"the sheets {names} all have the needed columns. Keep one, or put them together."
        raise faults_error(str(path), [fault])
    name, (rows, start, _) = max(sheets.items(), key=lambda sheet: sheet[1][2])
    records = ((n + 1, list(map(stored_cell, rows[n]))) for n in range(start, len(rows)))
    return tabulate(records, wanted, f"{path}, sheet {name!r}" if len(sheets) > 1 else str(path))


def _find_header(rows: _Rows, wanted: Wanted) -> tuple[int, int]:
    """Its place, and how many of the wanted names it has."""
    found = [wanted.found_in(list(map(stored_cell, row))) for row in rows[:HEADER_WITHIN]]
    return found.index(max(found)), max(found)


def _sheets(path: Path) -> dict[str, _Rows]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            return {
                sheet.name: book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                for sheet in book.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet
            }
    except CalamineError as error:
        raise InputError(
            f"Cannot use {path}: it is not a workbook, or is damaged or has a password. Unpack a "
            "zip file first, or save the table again without a password."
        ) from error
