"""One run of a sweep, as a worker does it. The worker needs no access to the sweep's folder."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairsum import __version__, simulation
from fairsum.report import write_report
from fairsum.runs import open_run
from fairsum.splits import Split
from federation.documents import validate
from federation.errors import FairsumError, InputError
from federation.observer import Observer
from federation.plan import Plan
from federation.plugins import require_plugins
from secagg.framing import digest


@dataclass(frozen=True)
class Inputs:
    """What all runs of a sweep share."""

    data: Sequence[Path]
    test: Path | None
    sites: int | None
    split: str | None
    device: str

    def contents(self) -> dict[Path, bytes]:
        files = [*self.data, *filter(None, [self.test])]
        if missing := [path for path in files if not path.is_file()]:
            raise InputError(f"{missing[0]} is not a file. A sweep reads its data for each run.")
        return {path: path.read_bytes() for path in files}

    def digest(self) -> bytes:
        contents = self.contents()
        test = contents[self.test] if self.test else b""
        parts = (contents[path] for path in self.data)
        return digest("sweep-inputs", self.sites or 0, self.split or "iid", test, *parts)


@dataclass(frozen=True)
class Job:
    """`plan` is JSON, with every default written out."""

    name: str
    plan: str
    model_file: bytes | None
    version: str = __version__


@dataclass
class Outcome(Observer):
    """The files of the run folder, or why there is none."""

    name: str
    files: dict[str, bytes] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    error: FairsumError | None = None

    def notice(self, text: str) -> None:
        self.notices.append(text)


def _simulate(job: Job, inputs: Inputs, folder: Path, observer: Observer) -> None:
    if job.version != __version__:
        raise InputError(f"A worker has Fairsum {__version__}. Install {job.version} on all.")
    plan = validate(Plan, json.loads(job.plan), "the plan")
    require_plugins(plan, "the plan on a worker")
    split = None if inputs.split is None else Split.parse(inputs.split)
    sites = simulation.load_sites(
        plan, inputs.data, inputs.test, inputs.sites, split, observer, inputs.device
    )
    simulation.simulate(plan, sites, folder, observer, job.model_file)
    run = open_run(folder)
    write_report([run], run.folder.report_file)


def work(job: Job, inputs: Inputs) -> Outcome:
    outcome = Outcome(job.name)
    with tempfile.TemporaryDirectory(prefix="fairsum-") as scratch:
        try:
            _simulate(job, inputs, Path(scratch), outcome)
        except FairsumError as error:
            outcome.error = error
        else:
            files = (path for path in Path(scratch).rglob("[!.]*") if path.is_file())
            outcome.files = {str(path.relative_to(scratch)): path.read_bytes() for path in files}
    return outcome


def work_on_copies(job: Job, inputs: Inputs, contents: Mapping[str, bytes]) -> Outcome:
    """On a machine that lacks the data files. `contents` has them by their paths."""
    with tempfile.TemporaryDirectory(prefix="fairsum-") as scratch:
        copies = {}
        for number, (path, content) in enumerate(contents.items()):
            copies[Path(path)] = Path(scratch, f"{number}-{Path(path).name}")
            copies[Path(path)].write_bytes(content)
        data, test = [copies[path] for path in inputs.data], inputs.test and copies[inputs.test]
        outcome = work(job, replace(inputs, data=data, test=test))
    for original, copy in copies.items():
        outcome.notices = [text.replace(str(copy), str(original)) for text in outcome.notices]
        if error := outcome.error:
            outcome.error = type(error)(str(error).replace(str(copy), str(original)))
    return outcome
