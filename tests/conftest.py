from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from fairsum import cli
from tests.support import study

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def fairsum(capsys):
    """Runs a command in this process. An exception, which would be a traceback, fails the test."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            copy_context().run(cli.run, [str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture
def files(tmp_path):
    """A small plan and a table for it."""
    plan, data = tmp_path / "plan.toml", tmp_path / "data.csv"
    plan.write_text(study.PLAN)
    study.write_csv(data, study.records(400))
    return plan, data
