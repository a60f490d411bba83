"""A site's training and test rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairness.fields import Array
from fairness.problem import Rows
from fairness.site_data import SiteData
from federation.errors import InputError
from federation.plan import Plan
from participant.people import record_digests
from secagg.framing import digest


def _numbered(rows: Rows) -> Iterator[tuple[bytes, int]]:
    seen: Counter[bytes] = Counter()
    for record in record_digests(rows):
        seen[record] += 1
        yield record, seen[record]


def held_out(rows: Rows, share: float, key: bytes, people: Array | None = None) -> Array:
    """Which rows are kept for testing, by a keyed hash of each, or of its person.

    Adding a record then moves no other, and the order of the file does not matter. Equal
    records are numbered, or a table of few categories would lose whole patterns.
    """
    if share in (0, 1):
        return np.full(len(rows), bool(share))
    units = _numbered(rows) if people is None else ((person, 0) for person in people.tolist())
    draws = (int.from_bytes(digest("hold-out", key, *unit)[:6]) / 2**48 for unit in units)
    return np.fromiter(draws, float, len(rows)) < share


def refuse_test_file(plan: Plan, test: Path | None) -> None:
    if test and not plan.trains:
        raise InputError("An evaluate plan takes all rows of --data. Leave out --test.")


def site_data(
    plan: Plan, rows: Rows, test: Rows | None, key: bytes, people: Array | None = None
) -> SiteData:
    """Without `test`, the plan's share of `rows` is held out. `key` stays at the site."""
    if test is None:
        chosen = held_out(rows, plan.holdout, digest("hold-out-key", key, plan.seed), people)
        rows, test = rows.take(~chosen), rows.take(chosen)
    batch_seed = int.from_bytes(digest("batch-seed", key, plan.seed))
    return SiteData(plan.problem, rows, test, batch_seed)


def on_device(data: SiteData, device: str) -> SiteData:
    """Where a site computes is its own choice, and no part of the plan."""
    if device == data.device:
        return data
    from fairness.learner import check_device

    try:
        check_device(device)
    except ValueError as error:
        raise InputError(
            f"--device: {error}. Use cpu, or install torch for that device."
        ) from error
    return replace(data, device=device)


def data_digest(data: SiteData) -> str:
    """Of the encoded rows, so that saving the same table another way does not change it."""
    arrays = [array for rows in (data.train, data.test) for array in vars(rows).values()]
    return digest("site-data", *(array.reshape(-1).view(np.uint8).data for array in arrays)).hex()
