import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairsum import threads
from fairsum_federation.audit.records import Epoch

EPOCH = Epoch.model_construct()


@pytest.fixture
def shares(monkeypatch, tmp_path):
    taken = []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(threads, "cores", lambda: 8)
    monkeypatch.setattr(threads, "use_threads", taken.append)
    return taken


def test_processes_share_the_cores_and_each_keeps_its_share(shares, tmp_path):
    with threads.thread_budget() as first:
        (next(tmp_path.iterdir()) / "seat-9").mkdir()
        with threads.thread_budget(), threads.thread_budget():
            first.recorded(EPOCH)
        first.recorded(EPOCH)
    with threads.thread_budget() as alone:
        alone.recorded(EPOCH)
    assert shares == [2, 8]


@pytest.mark.parametrize("kind", ["link", "open", "file"])
def test_a_folder_that_others_could_write_to_is_left_alone(shares, tmp_path, kind):
    folder, target = tmp_path / f"fairsum-threads-{os.getuid()}", tmp_path / "target"
    target.mkdir(0o700)
    if kind == "link":
        folder.symlink_to(target)
    elif kind == "open":
        folder.mkdir()
        folder.chmod(0o777)
    else:
        folder.touch()
    with threads.thread_budget() as budget, threads.thread_budget():
        budget.recorded(EPOCH)
    assert (shares, list(tmp_path.rglob("seat-*"))) == ([8], [])


@pytest.mark.parametrize(("chosen", "expected"), [("", "1 1"), ("2", "2 2")])
def test_the_share_reaches_masks_and_a_later_torch_unless_the_user_chose(chosen, expected):
    script = (
        "import os; from fairsum import threads; from fairsum_secagg import masks\n"
        "threads.use_threads(1)\n"
        "print(masks._threads, os.environ['OMP_NUM_THREADS'])"
    )
    environment = {**os.environ, "OMP_NUM_THREADS": chosen}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.strip() == expected


def test_no_study_of_a_service_goes_on_before_the_share_is_set(shares, monkeypatch):
    def slowly(count):
        time.sleep(0.2)
        shares.append(count)

    def begin_a_study(_):
        budget.recorded(EPOCH)
        return list(shares)

    monkeypatch.setattr(threads, "use_threads", slowly)
    with threads.thread_budget() as budget, ThreadPoolExecutor(3) as pool:
        assert list(pool.map(begin_a_study, range(3))) == [[8]] * 3
