"""Loops that are written in Python, and compiled for this CPU by Numba.

They take sizes as arguments, so one compilation serves every network. It takes some seconds, so
another process does it, while array code runs the first steps here. The machine code is kept on
disk. This process only loads it, and never imports Numba, which needs much more memory.
"""

import atexit
import contextlib
import functools
import hashlib
import importlib.metadata
import os
import platform
import subprocess
import sys
import threading
import warnings
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np

from dnnkit._util.files import write_whole
from dnnkit.backend import dtypes
from dnnkit.backend.random import deterministic

SOURCES = (
    "dnnkit.kernels.conv.direct_simd_loops",
    "dnnkit.kernels.epilogue.loops",
    "dnnkit.kernels.compiled.spinning",
)

_TOP = Path(__file__).parents[3]
_BUILD = "from dnnkit.kernels.compiled.build import main; main()"
_engine: Any = None  # LLVM's loader, once it holds the machine code


def suit(device: str, dtype: np.dtype) -> bool:
    """Whether the loops are for such work. A deterministic run must not depend on a compiler."""
    return (device, dtype) == ("cpu", dtypes.FLOAT32) and not deterministic.get()


def may_run(device: str, dtype: np.dtype) -> bool:
    """Whether the loops suit this work, and are compiled. This never waits."""
    return suit(device, dtype) and _load()


def has_finished() -> bool:
    """Whether this process has compiled the loops. Plans from before that do not use them."""
    return os.getpid() in _jobs and _jobs[os.getpid()].done()


def _load() -> bool:
    global _engine
    if _engine is None and (code := _machine_code()):
        llvm = _llvm()
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engine = engine
    return _engine is not None


def start() -> None:
    """Start to compile in the background, unless that is done or has begun."""
    if not _load() and os.getpid() not in _jobs:
        _jobs[os.getpid()] = job = Future[bytes]()
        threading.Thread(target=_compile, args=(job,), name="dnnkit-compiler", daemon=True).start()


def wait() -> str | None:
    """Wait until the loops are compiled. Returns the reason if they cannot be."""
    start()
    while not _load():
        with contextlib.suppress(TimeoutError):  # Windows can interrupt only a wait with a limit
            if error := _jobs[os.getpid()].exception(timeout=0.1):
                return str(error)
    return None


@functools.cache
def address_of(name: str) -> int:
    """Where a kernel's machine code is, once it is loaded."""
    return int(_engine.get_function_address(f"dnnkit_{name}"))


@functools.cache
def lanes() -> int:
    """How many float32 numbers a vector has. On ARM, two registers hold one vector."""
    return 16 if "+avx512f" in _features() else 8


def target_machine() -> Any:
    llvm = _llvm()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), _features(), opt=3, jit=True)


# ---- Details

_jobs: dict[int, Future[bytes]] = {}  # by process, because a thread does not survive a fork


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    if llvm.llvm_version_info < (20,):
        llvm.initialize()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def _features() -> str:
    return str(_llvm().get_host_cpu_features().flatten())


@functools.cache
def _path() -> Path:
    """Machine code is never taken from DNNKIT_CACHE, which other users may share."""
    import platformdirs

    files = [
        *Path(__file__).parent.glob("*.py"),
        *(_TOP / f"{s.replace('.', '/')}.py" for s in SOURCES),
    ]
    key = [sorted(map(Path.read_bytes, files)), sys.platform, platform.machine()]
    folder = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("dnnkit")
    return Path(folder, f"loops-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.bin")


def _checksum(code: bytes) -> bytes:
    """It changes if the file is damaged, or was made for a CPU with other instructions."""
    return hashlib.sha256(_features().encode() + code).digest()


def _machine_code() -> bytes | None:
    """The result of this process's compiler, or else of an earlier one."""
    if job := _jobs.get(os.getpid()):
        return job.result() if job.done() and not job.exception() else None
    with contextlib.suppress(OSError):
        stored = _path().read_bytes()
        if _checksum(stored[32:]) == stored[:32]:
            return stored[32:]
    return None


def _compile(job: Future[bytes]) -> None:
    try:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        command, pipe = [sys.executable, "-P", "-c", _BUILD], subprocess.PIPE
        with subprocess.Popen(command, stdout=pipe, stderr=pipe, env=environment) as process:
            atexit.register(process.kill)
            code, errors = process.communicate()
        if process.returncode:
            raise OSError(errors.decode(errors="replace").strip().splitlines()[-1])
    except Exception as error:
        warnings.warn(
            f"the CPU's loops could not be compiled, so training is slower: {error}", stacklevel=1
        )
        job.set_exception(error)
        return
    with contextlib.suppress(OSError):
        _path().parent.mkdir(parents=True, exist_ok=True)
        write_whole(_path(), _checksum(code) + code)
    job.set_result(code)
