"""People with several rows, where a plan names them with `data.id`.

An id is text, so `ab1`, `AB1`, `0042` and `42` are four people. But ids that differ only in case or
zeros fall on the same side of the hold-out. If they are one person after all, that person is then
not in both the training and the test rows.
"""

import unicodedata
from dataclasses import dataclass
from typing import Self

import numpy as np

from fairsum_fairness.fields import Array
from fairsum_fairness.problem import Rows
from fairsum_federation.plan.columns import spelling_key
from fairsum_participant.data.table import Column, StoredBytes
from fairsum_secagg.framing import digester, digests


@dataclass(frozen=True)
class Ids:
    """Two hashes of each row's person id.

    `exact` is of the id as written. `loose` is the same for ids that differ only in case or zeros.
    """

    exact: Array
    loose: Array

    @classmethod
    def of(cls, column: Column, *, exact: bool = True) -> Self:
        """Hash a column of ids.

        If `exact` is false, ids that look alike are one person, as they were in Fairsum 0.1.
        """
        of_person = digester("person")

        def by_row(hashes: list[bytes]) -> Array:
            return np.array(hashes, "S32")[column.positions]

        if not exact:
            keys = (spelling_key(_as_text(cell)).encode() for cell in column.cells)
            merged = by_row(list(map(of_person, keys)))
            return cls(merged, merged)
        as_written = []
        loosely = []
        for cell in column.cells:
            written = _as_written(cell)
            key = spelling_key(cell).encode()
            as_written.append(of_person(written))
            loosely.append(as_written[-1] if key == written else of_person(key))
        return cls(by_row(as_written), by_row(loosely))

    def take(self, chosen: Array) -> "Ids":
        """Return the ids of the chosen rows."""
        return Ids(self.exact[chosen], self.loose[chosen])

    @property
    def look_alikes(self) -> int:
        """How many fewer people there would be if ids that look alike were one."""
        return len(set(self.exact.tolist())) - len(set(self.loose.tolist()))


def _as_written(cell: str) -> bytes:
    if isinstance(cell, StoredBytes):
        return cell.raw
    return unicodedata.normalize("NFC", cell.strip()).encode()


def _as_text(cell: str) -> str:
    return cell.raw.decode(errors="replace") if isinstance(cell, StoredBytes) else cell


def record_arrays(rows: Rows) -> list[Array]:
    """All that the rows hold but their training groups, which follow from the rest."""
    inputs, labels, _groups, *others = rows.arrays
    return [inputs, labels, *others]


def record_digests(rows: Rows) -> Array:
    """Hash each row's inputs, label, attribute values and any weight into 32 bytes."""
    return digests("record", (), *record_arrays(rows))


def one_row_each(rows: Rows, ids: Ids) -> Array:
    """Return a mask that keeps one row of each person.

    A hash of that person's own rows decides which, so the order of the file does not matter.
    """
    order = np.argsort(digests("chosen", (), ids.loose, record_digests(rows)).view("S32").ravel())
    chosen = np.zeros(len(rows), bool)
    chosen[order[np.unique(ids.exact[order], return_index=True)[1]]] = True
    return chosen
