"""Downloads, from a server on this machine that misbehaves on request."""

import hashlib
import os
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from dataset_files import assert_holds, cifar_files, idx_files, keras_npz, made_up, tar_gz

from dnnkit import datasets
from dnnkit.datasets.readers import catalogue
from dnnkit.datasets.readers.download import Mirror

DIGITS = made_up(10), made_up(4, seed=1)
PHOTOS = made_up(10, (3, 32, 32)), made_up(3, (3, 32, 32), seed=1)
IDX = idx_files(*DIGITS, zipped=True)
NPZ = {"mnist.npz": keras_npz(*DIGITS)}
TAR = {"cifar-10-python.tar.gz": tar_gz(cifar_files(*PHOTOS, form="python2"))}


class Handler(BaseHTTPRequestHandler):
    """Serves /manner/name, where the manner is good, absent, cut, wrong or flaky."""

    def do_GET(self):
        _, manner, name = self.path.split("/")
        self.server.asked.append(manner)
        if manner == "flaky":
            manner = "good" if len(self.server.asked) == 3 else "cut"
        content = (IDX | NPZ | TAR)[name]
        self.send_response(404 if manner == "absent" else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"cut": content[:20], "wrong": content[::-1]}.get(manner, content))

    def log_message(self, *arguments):
        """Keep quiet."""


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def use_mirrors(server, monkeypatch):
    """Replace the mirrors of a set with (manner, files) pairs; a dead one refuses to connect."""

    def use_mirrors(name, *pairs):
        mirrors = []
        for manner, files in pairs:
            port = dead.getsockname()[1] if manner == "dead" else server.server_port
            hashes = {file: hashlib.sha256(content).hexdigest() for file, content in files.items()}
            mirrors.append(Mirror(f"http://127.0.0.1:{port}/{manner}/", hashes))
        monkeypatch.setattr(catalogue, name, replace(getattr(catalogue, name), mirrors=mirrors))

    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        yield use_mirrors


def test_a_set_is_downloaded_once_with_a_progress_bar(tmp_path, server, use_mirrors, capsys):
    use_mirrors("MNIST", ("good", IDX))
    for _ in range(2):
        assert_holds(datasets.mnist(tmp_path, download=True).train, *DIGITS[0])
    assert server.asked == ["good"] * 4
    assert "100%" in capsys.readouterr().err


def test_nothing_is_downloaded_unasked(tmp_path, server, use_mirrors):
    use_mirrors("MNIST", ("good", IDX))
    with pytest.raises(FileNotFoundError):
        datasets.mnist(tmp_path)
    assert server.asked == []


@pytest.mark.parametrize("manner", ["dead", "absent", "cut", "wrong"])
def test_the_next_mirror_makes_up_for_a_bad_one(tmp_path, use_mirrors, manner):
    use_mirrors("MNIST", (manner, IDX), ("good", NPZ))
    assert_holds(datasets.mnist(tmp_path, download=True).test, *DIGITS[1])
    assert names_in(tmp_path / "mnist") == ["mnist.npz"]


def test_a_download_that_breaks_is_tried_again(tmp_path, server, use_mirrors):
    use_mirrors("MNIST", ("flaky", NPZ))
    assert_holds(datasets.mnist(tmp_path, download=True).test, *DIGITS[1])
    assert server.asked == ["flaky"] * 3


def test_when_every_mirror_fails_each_is_named_and_nothing_is_left(tmp_path, use_mirrors):
    use_mirrors("CIFAR10", ("dead", TAR), ("cut", TAR), ("wrong", TAR))
    with pytest.raises(
        ConnectionError, match=r"(?s)CIFAR-10.*/dead/.*/cut/.*/wrong/: SHA256.*Check your"
    ):
        datasets.cifar10(tmp_path, download=True)
    assert names_in(tmp_path / "cifar10") == []

    use_mirrors("CIFAR10", ("good", TAR))
    assert_holds(datasets.cifar10(tmp_path, download=True).train, *PHOTOS[0])


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
def test_whoever_may_read_the_folder_may_read_the_download(tmp_path, use_mirrors):
    use_mirrors("MNIST", ("good", NPZ))
    (tmp_path / "mnist").mkdir()
    (tmp_path / "mnist").chmod(0o755)
    datasets.mnist(tmp_path, download=True)
    assert (tmp_path / "mnist" / "mnist.npz").stat().st_mode & 0o777 == 0o644


def test_a_root_that_cannot_be_written_is_explained(tmp_path, use_mirrors):
    use_mirrors("MNIST", ("good", IDX))
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="give a root that you can write to"):
        datasets.mnist(tmp_path / "file" / "data", download=True)


def test_the_hashes_of_mnist_are_those_of_the_real_files(data_root):
    for name, sha256 in catalogue.MNIST.mirrors[0].files.items():
        assert hashlib.sha256((data_root / "mnist" / name).read_bytes()).hexdigest() == sha256


def names_in(folder):
    return [path.name for path in folder.iterdir()]
