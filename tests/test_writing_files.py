"""Every writer keeps a file's permissions and links, and replaces only a file of its own kind."""

import os
import sys

import pytest

import dnnkit as dk
from dnnkit.course import timings

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's permissions and links")


@pytest.fixture(scope="module")
def trainer():
    trainer = dk.Trainer(dk.models.mlp(hidden=[4]), dk.datasets.mnist_sample(), device="cpu")
    trainer.fit(steps=1, progress=False)
    return trainer


WRITERS = {
    "checkpoint": lambda trainer, path: trainer.save(path),
    "weights": lambda trainer, path: dk.save_weights(trainer.model, path),
    "history": lambda trainer, path: trainer.history.to_csv(path),
    "onnx": lambda trainer, path: dk.export_onnx(trainer.model, path, (1, 1, 28, 28)),
    "races": lambda _, path: dk.tuning.recorded().save(path),
    "timings": lambda _, path: timings.recorded().save(path),
}


@pytest.fixture(params=WRITERS)
def write(request, trainer):
    if request.param == "onnx":
        pytest.importorskip("onnx", reason="needs the onnx extra")
    return lambda path: WRITERS[request.param](trainer, path)


def test_a_file_of_its_own_kind_is_replaced_and_no_other(write, tmp_path):
    (path := tmp_path / "file").touch()
    write(path)
    write(path)
    assert path.stat().st_size > 0
    path.write_bytes(table := b"label,pixel0,pixel1\n3,0,255\n")
    with pytest.raises(FileExistsError, match="choose another name"):
        write(path)
    assert path.read_bytes() == table


def test_a_read_only_file_is_refused(write, tmp_path):
    (path := tmp_path / "file").touch()
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        write(path)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"", 0o444)


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_permissions_and_a_symbolic_link_are_kept(write, mode, tmp_path):
    (path := tmp_path / "file").touch()
    path.chmod(mode)
    (link := tmp_path / "link").symlink_to(path)
    write(link)
    assert link.is_symlink() and path.stat().st_size > 0
    assert path.stat().st_mode & 0o777 == mode


@posix
def test_a_hard_link_is_kept(write, tmp_path):
    (path := tmp_path / "file").touch()
    (link := tmp_path / "link").hardlink_to(path)
    write(path)
    assert link.read_bytes() == path.read_bytes() != b""
    assert sorted(tmp_path.iterdir()) == [path, link]


@posix
def test_the_owner_is_kept(trainer, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can give a file to another user")
    (path := tmp_path / "file").touch()
    os.chown(path, 1234, 5678)
    trainer.save(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)
