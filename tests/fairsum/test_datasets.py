import csv
import functools
import http.server
import threading
from dataclasses import replace

import pytest

from fairsum.datasets import compas
from secagg.framing import sha256
from tests.support.deployment import free_port


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder, and the loopback URL that serves it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = tmp_path / "served"
    folder.mkdir()
    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Quiet, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def table(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("option", ["--from", "--mirror"])
def test_adult_gives_the_reference_tables(fairsum, shared, mirror, tmp_path, option):
    source, out = shared / "data" / "adult", tmp_path / "out"
    for name in ("adult.data", "adult.test"):
        (mirror[0] / name).symlink_to(source / name)
    outcome = fairsum("data", "adult", "--out", out, option, mirror[option == "--mirror"])
    assert outcome.code == 0
    assert "not byte for byte" not in outcome.err
    for name, rows in (("train.csv", "32,561"), ("test.csv", "16,281")):
        assert table(out / name) == table(source / name)
        assert (
            f"{rows} usable rows"
            in fairsum("plan", "check", out / "plan.toml", "--data", out / name).out
        )


def test_compas_is_read_from_a_folder_and_trains_with_its_plan(fairsum, shared, tmp_path):
    source, out = shared / "data" / "compas", tmp_path / "out"
    assert fairsum("data", "compas", "--out", out, "--from", source).code == 0
    assert table(out / "compas.csv") == table(source / "compas.csv")
    options = ["--data", out / "compas.csv", "--sites", 5, "--out", tmp_path / "run"]
    assert fairsum("simulate", out / "plan.toml", *options).code == 0


def test_a_compas_download_loses_its_names(fairsum, shared, mirror, tmp_path, monkeypatch):
    header, *rows = table(shared / "data" / "compas" / "compas.csv")
    served = mirror[0] / compas.FILE.name
    with served.open("w", newline="") as file:
        csv.writer(file).writerows(
            [["name", *header, "priors_count"], *(["A, B", *row, "-"] for row in rows)]
        )
    monkeypatch.setattr(
        compas, "FILE", replace(compas.FILE, sha256=sha256(served.read_bytes()).hex())
    )
    assert fairsum("data", "compas", "--out", tmp_path / "out", "--mirror", mirror[1]).code == 0
    assert table(tmp_path / "out" / "compas.csv") == [header, *rows]


@pytest.mark.parametrize(("name", "file"), [("adult", "adult.data"), ("compas", compas.FILE.name)])
def test_a_download_with_another_hash_is_not_used(fairsum, mirror, tmp_path, name, file):
    (mirror[0] / file).write_text("something else")
    outcome = fairsum("data", name, "--out", tmp_path / "out", "--mirror", mirror[1])
    assert outcome.code == 1
    assert "does not have the SHA-256" in outcome.err
    assert not (tmp_path / "out").exists()
    outcome = fairsum("data", name, "--out", tmp_path / "out", "--from", mirror[0])
    assert outcome.code == 2
    assert "not byte for byte" in outcome.err


def test_a_failed_download_says_what_to_do(fairsum, mirror, tmp_path):
    outcome = fairsum(
        "data", "adult", "--out", tmp_path / "out", "--mirror", f"http://127.0.0.1:{free_port()}"
    )
    assert outcome.code == 1
    assert "name its folder with --from" in outcome.err
