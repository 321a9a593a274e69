"""Results of races, stored on disk. Each is one small file, which is always replaced whole.

So many processes can share the folder without locks. If a file is damaged, that race is run again.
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
from dnnkit.tuning.results import Entry, Race

_PACKAGE = Path(__file__).parents[1]


def folder() -> Path:
    import platformdirs  # imported late, to keep `import dnnkit` quick

    return Path(os.environ.get("DNNKIT_CACHE") or platformdirs.user_cache_dir("dnnkit"), "find")


def _source_digest() -> str:
    """A hash of the Python and CUDA source that a race runs."""
    digest = hashlib.sha256()
    for package in ("backend", "ops", "kernels", "tuning"):
        for file in sorted((_PACKAGE / package).rglob("[!.]*.*")):
            if file.suffix in (".py", ".cu", ".cuh") and file.is_file():
                digest.update(file.read_bytes())
    return digest.hexdigest()


# After a file is edited, this process may run the old code or the new. So a key holds the hash at
# import and the present hash, and a result from between an edit and a restart is not used later.
_IMPORTED_SOURCE = _source_digest()


@functools.cache
def _machine(device: str) -> tuple[object, ...]:
    """The device and the versions of the libraries, which all affect a result."""
    libraries: tuple[object, ...] = (np.__version__,)
    if device == "cuda":
        cp = devices.cupy()
        libraries = (cp.__version__, cp.cuda.runtime.runtimeGetVersion(), cudnn.version())
    return (devices.describe(device), *libraries)


def _path(problem: ConvProblem, rules: object) -> Path:
    cores = threads.allowed() if problem.device == "cpu" else None
    source = (_IMPORTED_SOURCE, _source_digest())
    key = repr((problem, rules, _machine(problem.device), cores, source))
    return folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


def _checksum(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def load(problem: ConvProblem, rules: object) -> Race | None:
    """The race stored for this problem and these rules, or None if it is missing or damaged."""
    try:
        checksum, content = json.loads(_path(problem, rules).read_bytes())
        if checksum != _checksum(content):
            return None
        ranked = [Entry(**entry) for entry in content["ranked"]]
        device = devices.describe(problem.device)
        return Race(problem, device, ranked, content["rejected"], content["estimated"])
    except (OSError, ValueError, TypeError):
        return None


def store(race: Race, rules: object) -> None:
    ranked = [dataclasses.asdict(entry) for entry in race.ranked]
    content = {"ranked": ranked, "rejected": race.rejected, "estimated": race.estimated}
    path = _path(race.problem, rules)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not os.access(path, os.W_OK):  # another user's, in a shared cache
            path.unlink(missing_ok=True)
        write_whole(path, json.dumps([_checksum(content), content]).encode())
    except OSError as error:
        reason = error.strerror or "it is read-only"
        message = f"races will not be stored: cannot write to {path.parent} ({reason})"
        warnings.warn(f"{message}; set DNNKIT_CACHE to another folder", stacklevel=1)
