"""People with several rows, where a plan names them with `data.id`."""

from collections.abc import Iterator

import numpy as np

from fairness.fields import Array
from fairness.problem import Rows
from secagg.framing import digest


def record_digests(rows: Rows) -> Iterator[bytes]:
    records = zip(rows.inputs, rows.labels.tolist(), rows.cells.tolist(), strict=True)
    return (digest("record", inputs.tobytes(), label, cell) for inputs, label, cell in records)


def one_row_each(rows: Rows, people: Array) -> Array:
    """Which rows stay. A hash of a person's own rows decides, so their order does not."""
    pairs = zip(people.tolist(), record_digests(rows), strict=True)
    order = np.argsort(np.array([digest("chosen", *pair) for pair in pairs], "S32"))
    chosen = np.zeros(len(rows), bool)
    chosen[order[np.unique(people[order], return_index=True)[1]]] = True
    return chosen
