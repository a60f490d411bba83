import json

import numpy as np
import pytest

from federation.errors import InputError
from federation.observer import Observer
from participant.encoding import read_records
from participant.local_data import site_data
from tests.support import private, study

VISITS = [
    row | {"who": f"P-{n % 300}", "age": str(n % 300 / 3)}
    for n, row in enumerate(study.records(900))
]


def records(tmp_path, plan, rows):
    return read_records(study.write_csv(tmp_path / "rows.csv", rows), plan, Observer())


def test_no_person_is_both_trained_and_tested_on(tmp_path):
    plan = study.plan(data={"id": "who"})
    read = records(tmp_path, plan, VISITS)
    for people, overlap in ((read.people, False), (None, True)):
        data = site_data(plan, read.rows, None, b"key", people)
        assert np.isin(data.test.inputs[:, 0], data.train.inputs[:, 0]).any() == overlap
        assert len(data.test) == pytest.approx(180, abs=70)


def test_a_private_run_keeps_one_row_of_each_person_whoever_else_is_there(tmp_path):
    plan = study.plan(data={"id": "who"}, privacy={"epsilon": 1, "delta": 1e-5})

    def kept(rows):
        return {each.tobytes() for each in records(tmp_path, plan, rows).rows.inputs}

    everyone, others = kept(VISITS), kept([row for row in VISITS[::-1] if row["who"] != "P-7"])
    assert (len(everyone), len(others), others < everyone) == (300, 299, True)


def test_every_row_must_name_its_person_and_the_id_has_no_other_use(tmp_path):
    with pytest.raises(InputError, match="row 3, column 'who': every row must name"):
        records(tmp_path, study.plan(data={"id": "who"}), [VISITS[0], VISITS[1] | {"who": "?"}])
    with pytest.raises(ValueError, match="never leaves a site"):
        study.plan(data={"id": "Ward"})


def test_the_guarantee_is_then_for_a_person_and_no_identifier_is_in_the_run(fairsum, files):
    (plan, data), run = files, files[0].parent / "run"
    plan.write_text(private.PLAN.replace("[data]", '[data]\nid = "who"'))
    outcome = fairsum(
        "simulate", plan, "--data", study.write_csv(data, VISITS), "--sites", 3, "--out", run
    )
    assert "600 rows are left out" in outcome.err
    shown = json.loads(fairsum("audit", "show", run, "--json").out)
    assert shown["privacy"]["unit"] == "one person at one site, added or removed"
    assert not any(b"P-299" in file.read_bytes() for file in run.rglob("*") if file.is_file())
