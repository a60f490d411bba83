"""One budget of threads for the agents and simulations that a user runs on one machine.

torch and BLAS each start a thread for every core, and their idle threads spin. Several such
processes then take many times as long as they would with a share of the cores each.
"""

import itertools
import math
import os
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits

from fairsum_federation.audit.records import Epoch, Record
from fairsum_federation.files.storage import is_locked, is_posix
from fairsum_federation.observer import Observer
from fairsum_secagg.masks import set_threads

_VARIABLE = "OMP_NUM_THREADS"
_USER_THREADS = os.getenv(_VARIABLE, "")  # the user's value, read before this module sets its own
_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cores() -> int:
    """How many cores this process may use, given its CPU affinity and any container's limit."""
    found = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        found = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # "max" is no limit
        quota, period = map(int, _QUOTA.read_text().split())
        found = min(found, math.ceil(quota / period))
    return found


def use_threads(count: int) -> None:
    """Set the number of threads for masks, BLAS and torch. The user's OMP_NUM_THREADS wins."""
    if _USER_THREADS.isdecimal() and int(_USER_THREADS):
        set_threads(int(_USER_THREADS))
        return
    set_threads(count)
    threadpool_limits(count)
    os.environ[_VARIABLE] = str(count)  # for torch, if it is loaded later
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)


class ThreadBudget(Observer):
    """Limits this process to an equal share of the cores among the user's Fairsum processes.

    It counts them when keys are first agreed, since a study's other agents are running by then. It
    never changes its share afterwards, because another number of threads can round a gradient
    differently.
    """

    def __init__(self, seats: Path | None) -> None:
        self._seats = seats
        self._settled = False
        self._settling = threading.Lock()

    def recorded(self, record: Record) -> None:
        """At the first epoch, count the processes that hold a seat, and set the thread count."""
        if not isinstance(record, Epoch):
            return
        with self._settling:  # a service's other studies must not compute before the count is set
            if not self._settled:
                self._settled = True
                use_threads(max(cores() // max(self._seats_taken(), 1), 1))

    def _seats_taken(self) -> int:
        taken = 0
        for seat in self._seats.glob("seat-*") if self._seats else ():
            with suppress(OSError):
                if is_locked(seat.parent, seat.name):
                    taken += 1
        return taken


def _take_a_seat(stack: ExitStack) -> Path | None:
    """Lock a "seat" file in a shared folder, so that other processes can count this one.

    Returns the folder, or None on Windows or if the folder is not private to this user.
    """
    if not is_posix():
        return None
    folder = Path(tempfile.gettempdir(), f"fairsum-threads-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if (found.st_mode, found.st_uid) != (stat.S_IFDIR | 0o700, os.getuid()):
        return None
    for number in itertools.count():
        with suppress(Timeout):
            stack.enter_context(FileLock(folder / f"seat-{number}", timeout=0))
            break
    return folder


@contextmanager
def thread_budget() -> Iterator[ThreadBudget]:
    """Count this process among those that share the cores, and yield its `ThreadBudget`."""
    with ExitStack() as stack:
        seats = None
        with suppress(OSError):  # without a temporary folder, assume that this process is alone
            seats = _take_a_seat(stack)
        yield ThreadBudget(seats)
