"""Deciding what to do with each row that is not plainly a record, and telling the operator."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_federation.plan.columns import column_key
from fairsum_participant.data import limits
from fairsum_participant.data.formats.row_notes import RowNotes
from fairsum_participant.data.formats.row_shapes import Kind, Kinds, UsualRows
from fairsum_participant.data.formats.split_lines import SplitLines
from fairsum_participant.data.packed_cells import distinct
from fairsum_participant.data.table import FAULTS_SHOWN, Wanted, faults_error

NumberedRow = tuple[int, Sequence[str]]

_LONGEST_FOOTER = 30  # in rows
_TOTALS = (
    *("total", "totals", "grand total", "subtotal", "sub-total", "sum", "mean", "average"),
    *("overall", "summe", "gesamt", "gesamtergebnis", "gesamtsumme", "somme", "total général"),
    *("total general", "totale", "totaal", "suma", "summa", "razem", "toplam", "итого", "всего"),
    *("合計", "合计", "总计", "합계"),
)
_TOTAL = re.compile(rf"(?:{'|'.join(_TOTALS)})(?: ?[:(].*)?")
_ODD_START = re.compile(rf"[\s\ufeff#]|{_TOTAL.pattern}\s*$")
_ERROR_VALUE = re.compile(r"#N/A|#[A-Z/0]+[!?]")
_ODD_INITIALS = frozenset(" \t\u00a0\ufeff#").union(word[0] for word in _TOTALS)

_HEADER_AGAIN = "The header is repeated in {rows}, as in joined files. That is left out."
_COMMENT = "A comment that starts with # is left out, in {rows}."
_COMMENT_KEPT = "What starts with # but goes on like a record is read as one, in {rows}."
_TOTAL_LEFT_OUT = "What looks like a total is left out, in {rows}."
_TOTAL_KEPT = "What may be a total is read as a record, in {rows}. Delete it if it is a total."
_FOOTER = "What looks like a footer is left out, in {rows}. Check that the file is not cut short."
_UNNAMED = "Cells to the right of the last named column are not read, in {rows}."
_TRAILING = "Empty cells beyond the header's are ignored, in {rows}."
_USUALLY_LONGER = (
    "Most rows have more commas than the header, and end in an empty cell, which is ignored. Check "
    "that no number or text in them has a comma without quotation marks."
)
_FREE_TEXT = "Cells beyond the header's are taken as part of the last column's text, in {rows}."


class RowScreen:
    """Passes on the rows that are records. It counts the others, and collects the faults.

    `sample` is the first rows. `separator` is None for a sheet, whose cells cannot be split.
    """

    def __init__(
        self,
        header: Sequence[str],
        sample: Sequence[NumberedRow],
        wanted: Wanted,
        source: str,
        separator: str | None,
    ) -> None:
        self.width = max(place for place, cell in enumerate(header) if cell.strip()) + 1
        self.empty_rows = 0
        self._notes = RowNotes()
        self._header = [column_key(cell) for cell in header]
        self._wanted = wanted
        self._source = source
        self._separator = separator
        self._kind = Kinds(wanted)
        # With numbers for names, a record could equal the header.
        self._names = {key for key in self._header if self._kind(key) is not Kind.NUMBER} - {""}
        self._last_needed = max(n for n, key in enumerate(self._header) if key in wanted.keys)
        ordinary = (cells for _, cells in sample if self._is_ordinary(cells))
        self._usual = UsualRows(ordinary, self.width, self._kind)
        ids = sum(bool(re.match(r"#\S", cells[0])) for _, cells in sample if cells)
        self._odd_initials = _ODD_INITIALS - {"#"} if 2 * ids > len(sample) else _ODD_INITIALS
        self._fewest_filled = min(self.width, 3)  # a footer has fewer than three cells
        self._held: list[NumberedRow] = []  # a footer, unless a record follows
        self._faults: list[str] = []
        self._faulty_rows = 0
        self._left_out = 0
        self._totals_kept = False

    @property
    def has_rows_waiting(self) -> bool:
        """Whether earlier rows may be a footer, so that the next row must go to `records`."""
        return bool(self._held)

    def records(self, chunk: list[NumberedRow]) -> list[NumberedRow]:
        """The records among the next rows."""
        length = self._usual.length
        width = self.width
        most_blanks = length - self._fewest_filled
        records = []
        for row in chunk:
            cells = row[1]
            # Nearly every row passes this quick test, and is spared those of `_screen`.
            if (
                len(cells) == length
                and cells.count("") <= most_blanks
                and (length == width or not any(cells[width:]))
                and not self._starts_oddly(cells[0] or next(filter(None, cells)))
                and not self._held
            ):
                records.append(row)
            else:
                records += self._screen(*row)
        return records

    def plain_lines(self, lines: SplitLines) -> Array:
        """A mask of the lines that pass the quick test of `records`, unless rows are waiting."""
        length = self._usual.length
        is_plain: Array = lines.is_regular & (lines.lengths == length)
        chosen = np.flatnonzero(is_plain)
        first_filled = lines.first_cells[chosen]
        if not (filled := lines.are_filled()).all():
            filled = filled[np.repeat(is_plain, lines.lengths)].reshape(-1, length)
            has_enough = filled.sum(axis=1) >= self._fewest_filled
            is_plain[chosen] = has_enough & ~filled[:, self.width :].any(axis=1)
            first_filled += filled.argmax(axis=1)
        elif length > self.width:
            is_plain[:] = False
        doubtful = self._doubtful_initials[lines.initials(first_filled)]
        starts = distinct(lines.packed(first_filled[doubtful]))
        is_odd = np.fromiter(map(self._starts_oddly, starts.cells), bool)
        is_plain[chosen[doubtful][is_odd[starts.positions]]] = False
        return is_plain

    def finish(self) -> list[str]:
        """Call this after the last row, for the notes. Raises if any row was faulty."""
        for number, cells in self._held:
            if self._is_total(cells):
                self._notes.add(_TOTAL_LEFT_OUT, number)
            elif self._is_remark(cells):
                self._notes.add(_FOOTER, number)
            else:
                self._short_row(number, cells, "The file may be cut short: copy it again. ")
        if self._faults:
            raise faults_error(self._source, self._faults, self._faulty_rows)
        if self._separator == "," and self._usual.length > len(self._header):
            return [_USUALLY_LONGER, *self._notes.sentences()]
        return self._notes.sentences()

    def _starts_oddly(self, first_filled: str) -> bool:
        """Whether a row that starts with this cell may be a header, a comment or a total."""
        first = first_filled.lower()
        return first in self._names or (
            first[:1] in self._odd_initials and bool(_ODD_START.match(first))
        )

    @cached_property
    def _doubtful_initials(self) -> Array:
        """For each byte, whether a cell that starts with it in UTF-8 may start oddly."""
        initials = self._odd_initials.union(name[0] for name in self._names)
        return np.array([code > 127 or chr(code).lower() in initials for code in range(256)])

    def _screen(self, number: int, cells: Sequence[str]) -> Iterator[NumberedRow]:
        limits.check_columns(self._source, len(cells))
        if not any(map(str.strip, cells[: self.width])) and (self.width > 1 or not cells):
            self.empty_rows += 1
            limits.check_rows(self._source, self.empty_rows)
            if any(map(str.strip, cells)):
                self._notes.add(_UNNAMED, number)
        elif self._is_header(cells):
            self._repeated_header(number, cells)
        elif self._is_comment(cells):
            self._leave_out(_COMMENT, number)
        elif self._is_total(cells) and not self._totals_kept and self._lacks_a_value(cells):
            self._leave_out(_TOTAL_LEFT_OUT, number)
        elif (
            len(cells) < self.width
            or self._is_remark(cells)
            or (self._is_total(cells) and not self._totals_kept)
        ):
            self._held.append((number, cells))
            if len(self._held) > _LONGEST_FOOTER:
                yield from self._as_record(*self._held.pop(0))
        else:
            while self._held:
                yield from self._as_record(*self._held.pop(0))
            yield from self._as_record(number, cells)

    def _as_record(self, number: int, cells: Sequence[str]) -> Iterator[NumberedRow]:
        if len(cells) < self.width:
            self._short_row(number, cells)
            return
        if self._is_total(cells):
            self._totals_kept = True  # so the word is probably one of the column's values
            self._notes.add(_TOTAL_KEPT, number)
        if self._is_marked(cells):
            self._notes.add(_COMMENT_KEPT, number)
        spills = any(map(str.strip, cells[self.width :]))
        if self._separator and (spills or len(cells) != self._usual.length):
            yield from self._of_odd_length(number, cells, self._separator)
            return
        if spills:
            self._notes.add(_UNNAMED, number)
        yield number, cells

    def _of_odd_length(
        self, number: int, cells: Sequence[str], separator: str
    ) -> Iterator[NumberedRow]:
        """Pass on such a row only if no needed cell can have moved into another column."""
        filled = max(place for place, cell in enumerate(cells, 1) if place == 1 or cell.strip())
        extra = max(len(cells) - self._usual.length, filled - self.width)
        split = self._usual.split_column(cells, extra, separator) if extra > 0 else None
        last = self.width - 1
        fits = self._usual.fits(cells[:last], allow_blanks=True)
        if split is None or split > self._last_needed:
            if filled <= len(self._header) and (fits or not self._usual):
                if extra > 0:
                    self._notes.add(_UNNAMED if filled > self.width else _TRAILING, number)
                yield number, cells
                return
            kinds = self._usual.kinds_at(last)
            if fits and self._last_needed < last and (Kind.TEXT in kinds or kinds == {Kind.BLANK}):
                self._notes.add(_FREE_TEXT, number)
                yield number, [*cells[:last], f"{separator} ".join(cells[last:filled])]
                return
        where = "" if split is None else f", as {self._header[split]!r} seems to"
        row_names = " If R wrote the file, use row.names = FALSE." if not self._usual else ""
        self._fault(
            f"row {number} has {len(cells)} cells, but the header has {self.width}. Quote any text "
            f"or number that holds a {separator!r}{where}.{row_names}"
        )

    def _is_ordinary(self, cells: Sequence[str]) -> bool:
        """Whether a row can serve as an example of a record, judging by itself alone."""
        filled = sum(1 for cell in cells if cell.strip())
        return filled >= min(self.width, 3) and not (
            cells[0].startswith("# ") or self._is_header(cells) or self._is_total(cells)
        )

    def _is_header(self, cells: Sequence[str]) -> bool:
        first = next((cell for cell in cells if cell.strip("\ufeff")), "")
        if _name_key(first) not in self._names:
            return False
        return self._wanted.keys <= set(map(_name_key, cells))

    def _repeated_header(self, number: int, cells: Sequence[str]) -> None:
        if list(map(_name_key, cells[: self.width])) == self._header[: self.width]:
            self._leave_out(_HEADER_AGAIN, number)
        else:
            self._fault(
                f"row {number} is a second header, with other columns or another order. Save the "
                "rows from there on as a file of their own, and give both files."
            )

    def _is_comment(self, cells: Sequence[str]) -> bool:
        """Whether a row starts with #, and does not go on as a record does."""
        if not self._is_marked(cells):
            return False
        return (
            not self.width <= len(cells) <= self._usual.length
            or not any(map(str.strip, cells[1:]))
            or not self._usual.fits(["", *cells[1:]], allow_blanks=True)
        )

    def _is_marked(self, cells: Sequence[str]) -> bool:
        """Whether a row starts with a # that is not part of an id such as #17, or of #N/A."""
        return (
            cells[0].startswith("#")
            and "#" in self._odd_initials
            and self.width > 1
            and not _ERROR_VALUE.fullmatch(cells[0])
        )

    def _is_total(self, cells: Sequence[str]) -> bool:
        label = next((cell for cell in cells if cell.strip()), "")
        if not _TOTAL.fullmatch(column_key(label)) or self._kind(label) is not Kind.TEXT:
            return False
        others = {self._kind(cell) for cell in cells if cell != label}
        return Kind.NUMBER in others and others <= {Kind.NUMBER, Kind.BLANK}

    def _lacks_a_value(self, cells: Sequence[str]) -> bool:
        return len(cells) < self.width or not self._usual.fits(cells)

    def _is_remark(self, cells: Sequence[str]) -> bool:
        """Whether a row is a line of text, such as "(300 rows affected)", and no record."""
        filled = [cell for cell in cells if cell.strip()]
        is_short = len(cells) < self.width
        if not self._usual or not (is_short or 0 < len(filled) < min(self.width, 3)):
            return False
        kinds = list(map(self._kind, filled))
        if kinds[0] is not Kind.TEXT or Kind.WORD in kinds:
            return False
        if len(filled) == 1 and (" " in filled[0].strip() or not re.search(r"\w", filled[0])):
            return True
        return not self._usual.fits(cells, allow_blanks=True)

    def _short_row(self, number: int, cells: Sequence[str], advice: str = "") -> None:
        count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
        self._fault(
            f"row {number} has {count}, but the header has {self.width}. {advice}Add "
            "the missing cells, quote any cell that holds a line break, and remove notes."
        )

    def _leave_out(self, sentence: str, number: int) -> None:
        self._left_out += 1
        limits.check_rows(self._source, self._left_out)
        self._notes.add(sentence, number)

    def _fault(self, fault: str) -> None:
        self._faulty_rows += 1
        limits.check_rows(self._source, self._faulty_rows)
        if self._faulty_rows <= FAULTS_SHOWN:
            self._faults.append(fault)


def _name_key(cell: str) -> str:
    """Each of several joined files may start with a byte order mark, which hides its quotes."""
    return column_key(cell.removeprefix("\ufeff").strip('"'))
