"""Numbers as people write them: 1,234.5 or 1.234,5, and also 13%, $69,000 and "> 89"."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_participant.data.packed_cells import PackedCells, matching, pack, to_arrow, to_numpy
from fairsum_participant.data.table import StoredNumber

Mark = Literal[".", ","]
MARKS: tuple[Mark, Mark] = (".", ",")
PERCENT = "%"

_SPACING = " '\u00a0\u2009\u202f\u2019"  # thousands separators that go with either mark
_SIGN = r"[+\-\u2212]"


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}([{other}{_SPACING}])[0-9]{{3}}(?:\1[0-9]{{3}})*"
    if mark == ".":
        grouped += r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # lakhs and crores: 12,34,567
    digits = rf"(?:{grouped}|[0-9]+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    return re.compile(rf"{_SIGN}?(?:{digits})(?:[eE][+-]?[0-9]+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {
    mark: str.maketrans({**dict.fromkeys(other + _SPACING), mark: ".", "\u2212": "-"})
    for mark, other in (MARKS, MARKS[::-1])
}
_BARE: dict[Mark | None, str] = {
    ".": r"^-?[0-9]{1,99}(?:\.[0-9]+)?$",
    ",": r"^-?[0-9]{1,99}(?:,[0-9]+)?$",
    None: r"^-?[0-9]{1,99}$",
}

_UNIT = (
    r"%|[A-Z]{0,2}\$|[\u00a3\u00a5\u20a0-\u20c0]|kr\.?|z\u0142|K\u010d|Rs\.?"
    r"|USD|EUR|GBP|CHF|CAD|AUD|NZD|JPY|CNY|INR|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD"
)
# Accountants put a negative amount in brackets, with its currency inside or before them.
_WITH_A_UNIT = re.compile(
    rf"(?P<open>\()?(?P<sign>{_SIGN})?(?P<before>{_UNIT})?\s*(?P<inner_open>\()?"
    rf"(?P<number>{_SIGN}?[0-9.,](?:[0-9.,{_SPACING}]*[0-9])?)\s*(?P<after>{_UNIT})?(?P<close>\))?"
)
_LONGEST_WITH_A_UNIT = 60
_THOUSANDS_ALONE = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")


def _without_unit(text: str) -> tuple[str, str] | None:
    """The bare number in `text`, and its percent sign or currency, which may be empty."""
    parts = _WITH_A_UNIT.fullmatch(text) if len(text) <= _LONGEST_WITH_A_UNIT else None
    if parts is None or (parts["before"] and parts["after"]):
        return None
    brackets = bool(parts["open"]) + bool(parts["inner_open"])
    if brackets != bool(parts["close"]):
        return None
    number = ("-" if brackets else "") + (parts["sign"] or "") + parts["number"]
    if parts["before"] not in (None, PERCENT) and _THOUSANDS_ALONE.fullmatch(number):
        number = number.replace(",", "")  # nobody means 69 by $69,000
    return number, parts["before"] or parts["after"] or ""


def read(cell: str, mark: Mark) -> float | None:
    """Parse `cell` with `mark` as its decimal mark. None if it is not a finite number.

    A percent sign or a currency is passed over, so 13% gives 13. `unit_of` returns it.
    """
    if isinstance(cell, StoredNumber):
        value = float(cell)
    elif _PATTERNS[mark].fullmatch(text := cell.strip()):
        value = float(text.translate(_PLAIN[mark]))
    elif (parts := _without_unit(text)) and _PATTERNS[mark].fullmatch(parts[0]):
        value = float(parts[0].translate(_PLAIN[mark]))
    else:
        return None
    return value if math.isfinite(value) else None


def read_bare(cells: Sequence[str], mark: Mark | None) -> Array:
    """Quickly read the cells that are only digits, a minus and `mark`. The others give NaN."""
    from pyarrow import compute

    array = pack(cells)
    places = matching(array, _BARE[mark])
    bare = array if len(places) == len(array) else array.take(to_arrow(places))
    if mark == ",":
        bare = compute.replace_substring(bare, ",", ".")
    numbers = np.full(len(array), math.nan)
    numbers[places] = to_numpy(bare.cast("float64"))
    return numbers


def unit_of(cell: str) -> str:
    """The percent sign or the currency of a number, or an empty text."""
    if cell[:1].isdigit() and cell[-1].isdigit():  # nearly every cell, so it is spared the search
        return ""
    parts = _without_unit(cell.strip())
    return parts[1] if parts else ""


def is_ambiguous(cell: str) -> bool:
    """Whether `cell` is a different number under each decimal mark, as 1,234 and 1.234 are."""
    if "." not in cell and "," not in cell:
        return False
    point, comma = (read(cell, mark) for mark in MARKS)
    return point is not None and comma is not None and point != comma


def with_a_mark(cells: Iterable[str]) -> Iterable[str]:
    """The cells whose number may depend on the decimal mark."""
    if isinstance(cells, PackedCells):
        return () if cells.are_numbers else cells.containing("[.,]")
    return (cell for cell in cells if "." in cell or "," in cell)


def mark_of(cells: Iterable[str]) -> Mark | None:
    """The decimal mark of the first cell that can be read in only one way."""
    for cell in with_a_mark(cells):
        possible = [mark for mark in MARKS if read(cell, mark) is not None]
        if len(possible) == 1:
            return possible[0]
    return None


class Span(NamedTuple):
    """The two ends of a cell such as "> 89" or "25-34", as they are written.

    An end that the cell does not give is None. An open end is not itself part of the span.
    """

    low: str | None
    high: str | None
    is_low_open: bool = False
    is_high_open: bool = False


_END = r"[^<>=\u2264\u2265\[\]()]+?"
_SPANS = [
    (re.compile(pattern, re.IGNORECASE), is_low_open)
    for pattern, is_low_open in [
        (rf"(?:>|over|above|more than|older than)\s*(?P<low>{_END})", True),
        (rf"(?:>=|\u2265)\s*(?P<low>{_END})", False),
        (rf"(?P<low>{_END})\s*(?:\+|(?:or|and) (?:more|older|over|above|up))", False),
        (rf"(?P<open><|under|below|less than)\s*(?P<high>{_END})", False),
        (rf"(?:<=|\u2264)\s*(?P<high>{_END})", False),
        (rf"(?P<high>{_END})\s*(?:or|and) (?:less|younger|under|below)", False),
        (rf"\[(?P<low>{_END})(?:-|, )(?P<high>{_END})(?P<open>\))", False),
        (rf"(?P<low>{_END})\s*(?:[-\u2013]|to)\s*(?P<open><)?(?P<high>{_END})", False),
    ]
]


def span_of(cell: str) -> Span | None:
    """The span that `cell` gives in place of one number, or None if it gives none."""
    text = cell.strip()
    if len(text) > _LONGEST_WITH_A_UNIT:
        return None
    for pattern, is_low_open in _SPANS:
        if match := pattern.fullmatch(text):
            parts = match.groupdict()
            span = Span(parts.get("low"), parts.get("high"), is_low_open, bool(parts.get("open")))
            ends = [end for end in (span.low, span.high) if end]
            for mark in MARKS:
                numbers = [number for end in ends if (number := read(end, mark)) is not None]
                if len(numbers) == len(ends) and numbers == sorted(set(numbers)):
                    return span
    return None
