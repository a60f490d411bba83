"""People with several rows, where a plan names them with `data.id`."""

import numpy as np

from fairness.fields import Array
from fairness.problem import Rows
from secagg.framing import digests


def record_digests(rows: Rows) -> Array:
    return digests("record", (), rows.inputs, rows.labels, rows.cells)


def one_row_each(rows: Rows, people: Array) -> Array:
    """Which rows stay. A hash of a person's own rows decides, so their order does not."""
    order = np.argsort(digests("chosen", (), people, record_digests(rows)).view("S32").ravel())
    chosen = np.zeros(len(rows), bool)
    chosen[order[np.unique(people[order], return_index=True)[1]]] = True
    return chosen
