"""A quick pass over a text file's bytes, so that one far past a limit is not parsed first."""

import numpy as np

from fairsum_participant.data import limits
from fairsum_participant.data.formats.data_file import DataFile

_BLOCK = 2**18
_LONGEST_ROW = 4 * limits.LONGEST_ROW  # in bytes, of which a character takes up to four


def check_text_size(file: DataFile, values_per_row: int) -> None:
    """Raise if the file clearly has too many rows or too long a line. Parsing finds the rest."""
    rows = 0
    quotes_before = 0
    line_bytes = 0
    row_bytes = 0
    with file.open() as stream:
        while block := stream.read(_BLOCK):
            codes = np.frombuffer(block, np.uint8)
            is_break = codes == ord("\n" if b"\n" in block else "\r")
            breaks = int(np.count_nonzero(is_break))
            ended_rows = breaks
            if quotes_before & 1 or b'"' in block:
                quotes = np.flatnonzero(codes == ord('"'))
                # After an odd number of quotation marks, a line break is part of a cell.
                before_breaks = quotes_before + np.searchsorted(quotes, np.flatnonzero(is_break))
                ended_rows -= int(np.count_nonzero(before_breaks & 1))
                quotes_before += len(quotes)
            rows += ended_rows
            line_bytes = 0 if breaks else line_bytes + len(block)
            row_bytes = 0 if ended_rows else row_bytes + len(block)
            limits.check_rows(file.source, rows - 1, values_per_row)  # one is the header
            if line_bytes > _LONGEST_ROW:
                raise limits.long_row(file.source, f"row {rows + 1}")
            if row_bytes > _LONGEST_ROW:
                # Either a long row, or a harmless lone quote as in 5". Only parsing can tell.
                return
