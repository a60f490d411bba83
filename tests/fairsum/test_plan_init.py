import tomllib

import pytest

from tests.support import study

ROWS = [
    row
    | {
        "PatientId": str(n % 40),
        "visit": str(1000 + n),
        "note": f"seen by colleague {n}",
        "seen": f"2026-01-{1 + n % 28:02}",
        "site": "north",
        'odd "one"': ["=x", 'a"b\\', "NA"][n % 3],
    }
    for n, row in enumerate(study.records(300))
]


def test_a_draft_runs_on_its_sample_and_holds_no_identifier(fairsum, tmp_path):
    data, plan = study.write_csv(tmp_path / "wards.csv", ROWS), tmp_path / "plan.toml"
    outcome = fairsum(
        "plan", "init", data, "--label", "ill", "--attribute", "sex", "--attribute", "age"
    )
    plan.write_text(outcome.out)
    drafted = tomllib.loads(outcome.out)["data"]
    assert list(drafted["features"]) == ["dose", "ward", 'odd "one"']
    assert drafted["features"]["dose"]["range"] == [0, 20]
    assert (drafted["label"]["ill"]["values"], drafted["missing"]) == (["no", "yes"], ["NA"])
    assert len(drafted["attributes"]["age"]["edges"]) == 2
    assert outcome.out.count("# Left out") == 5
    assert not any(secret in outcome.out for secret in ("colleague", "1299", "2026-01"))
    assert "A plan is public" in outcome.out
    assert "A plan is public" in outcome.err
    assert (
        fairsum("simulate", plan, "--data", data, "--sites", 3, "--out", tmp_path / "run").code == 0
    )


def test_a_draft_from_real_data_reads_all_of_it(fairsum, shared, tmp_path):
    data, plan = shared / "data/adult/train.csv", tmp_path / "plan.toml"
    plan.write_text(fairsum("plan", "init", data, "--label", "income", "--attribute", "sex").out)
    outcome = fairsum("plan", "check", plan, "--data", data)
    assert ("32,561 usable rows" in outcome.out, outcome.err) == (True, "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label", "il"], "Is it 'ill'?"),
        (["--label", "note"], "has 300 different values"),
        (["--label", "ill", "--attribute", "ILL"], "Name each column once"),
    ],
)
def test_a_column_that_cannot_serve_is_explained(fairsum, tmp_path, options, message):
    outcome = fairsum("plan", "init", study.write_csv(tmp_path / "rows.csv", ROWS), *options)
    assert (outcome.code, outcome.out, message in outcome.err) == (2, "", True)


def test_a_stray_word_or_a_total_keeps_a_numeric_column_and_is_pointed_out(fairsum, tmp_path):
    rows = study.records(200)
    rows[3]["dose"], rows[-1]["age"] = "about 4", "9950"
    draft = fairsum("plan", "init", study.write_csv(tmp_path / "a.csv", rows), "--label", "ill").out
    lines = {line.split('"')[1]: line for line in draft.splitlines() if "range = " in line}
    assert "not numbers" in lines["dose"]
    assert "Is it a total" in lines["age"]
