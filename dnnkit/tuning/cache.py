"""Races remembered on disk: one small file each, which is only ever replaced whole.

So many processes can share the folder without locks, and a damaged file costs one race.
"""

import dataclasses
import functools
import hashlib
import json
import os
import warnings
from pathlib import Path

import numpy as np

from dnnkit._util.files import write_whole
from dnnkit.backend import devices
from dnnkit.kernels import threads
from dnnkit.kernels.conv import ConvProblem, cudnn
from dnnkit.tuning.race import Entry, Race
from dnnkit.version import __version__


def folder() -> Path:
    import platformdirs  # not before it is needed, to keep `import dnnkit` quick

    return Path(os.environ.get("DNNKIT_CACHE") or platformdirs.user_cache_dir("dnnkit"), "find")


@functools.cache
def _machine(device: str) -> tuple[object, ...]:
    """All that can change a result, apart from the problem."""
    libraries: tuple[object, ...] = (np.__version__,)
    if device == "cuda":
        cp = devices.cupy()
        libraries = (cp.__version__, cp.cuda.runtime.runtimeGetVersion(), cudnn.version())
    return (__version__, devices.describe(device), *libraries)


def _path(problem: ConvProblem, rules: object) -> Path:
    cores = threads.allowed() if problem.device == "cpu" else None
    key = repr((problem, rules, _machine(problem.device), cores))
    return folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


def _checksum(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def load(problem: ConvProblem, rules: object) -> Race | None:
    """The race that was run on this problem under these rules, if it is there and whole."""
    try:
        checksum, content = json.loads(_path(problem, rules).read_bytes())
        if checksum != _checksum(content):
            return None
        ranked = [Entry(**entry) for entry in content["ranked"]]
        return Race(problem, devices.describe(problem.device), ranked, content["rejected"])
    except (OSError, ValueError, TypeError):
        return None


def store(race: Race, rules: object) -> None:
    content = {"ranked": [dataclasses.asdict(e) for e in race.ranked], "rejected": race.rejected}
    path = _path(race.problem, rules)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # in a shared cache, it may belong to another user
        write_whole(path, json.dumps([_checksum(content), content]).encode())
    except OSError as error:
        reason = error.strerror or "it is read-only"
        message = f"races will not be remembered: cannot write to {path.parent} ({reason})"
        warnings.warn(f"{message}; set DNNKIT_CACHE to another folder", stacklevel=1)
