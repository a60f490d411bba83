"""The aggregation benchmark's figures that do not depend on the machine."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "aggregate.py"


@pytest.mark.parametrize("flags", [[], ["--dropout", "--dropped", "2"], ["--dp"]], ids=str)
def test_a_value_takes_four_bytes_and_only_noise_moves_the_mean(flags):
    size = ["--sites", "5", "--dim", "50000", "--rounds", "2"]
    line = json.loads(subprocess.check_output([sys.executable, SCRIPT, *size, *flags]))
    assert 4 < line["upload_bytes_per_site"] / 50_000 <= 4.1
    assert (line["max_abs_error"] > 1e-6) == ("--dp" in flags)
