"""`dnnkit record`: run the standard races on this machine, and save them as a recording.

On a GPU nearly all the time is spent compiling. CuPy keeps compiled kernels on disk, so several
processes can compile them in parallel first:

    for i in $(seq 16); do dnnkit record --warm $i/16 & done; wait
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dnnkit.backend import devices
from dnnkit.kernels.conv import BUILT_IN, DIRECTIONS, cudnn
from dnnkit.tuning.race import run_race
from dnnkit.tuning.recordings.recording import Recording, recorded
from dnnkit.tuning.recordings.setups import LENET, Setup
from dnnkit.tuning.results import Race
from dnnkit.tuning.roofline import measure_ceilings
from dnnkit.version import __version__

_WORKSPACE_LIMIT = 2 * 2**30
_MAX_FLOPS = 2e10


def standard_setups() -> list[Setup]:
    """Channels with each kernel, size and batch; a few other setups; and LeNet's layers."""
    channels = (4, 16, 64, 256)
    setups = [
        *(Setup(channels=c, kernel=k) for c in (1, *channels) for k in (1, 3, 5, 7, 11)),
        *LENET.values(),
        *(Setup(channels=c, size=s, dtype="float16") for c in channels for s in (8, 16, 32)),
        *(Setup(channels=c, batch=n) for c in channels for n in (1, 4, 64)),
        *(Setup(kernel=k, dtype="float16") for k in (1, 7)),
        *(Setup(stride=2, dtype=dtype) for dtype in ("float32", "float16")),
    ]
    return [setup for setup in setups if setup.problem("forward", "cpu", 0).flops <= _MAX_FLOPS]


def blank_recording(device: str) -> Recording:
    versions = {"dnnkit": __version__, "NumPy": np.__version__}
    if device == "cuda":
        major, minor = divmod(devices.cupy().cuda.runtime.runtimeGetVersion() // 10, 100)
        versions |= {"CuPy": devices.cupy().__version__, "CUDA": f"{major}.{minor}"}
        if number := cudnn.version():
            versions["cuDNN"] = f"{number // 10000}.{number // 100 % 100}.{number % 100}"
    return Recording(device, devices.describe(device), versions, _WORKSPACE_LIMIT)


def record(recording: Recording, setups: Sequence[Setup], path: Path | None) -> None:
    """Add the setups that are missing. The file is saved after each one."""
    for number, setup in enumerate(setups, 1):
        if setup in recording.races:
            continue
        races = {direction: _race(recording, setup, direction) for direction in DIRECTIONS}
        recording.races[setup] = races
        winners = ", ".join(r.ranked[0].name if r.ranked else "none" for r in races.values())
        print(f"{number}/{len(setups)}  {setup}: {winners}", flush=True)
        if path:
            recording.ceilings[setup.dtype] = measure_ceilings(recording.device, setup.dtype)
            recording.save(path)


def _race(recording: Recording, setup: Setup, direction: str) -> Race:
    problem = setup.problem(direction, recording.device, recording.workspace_limit)
    race = run_race(problem, BUILT_IN)
    devices.release_memory(recording.device)
    for name, reason in race.rejected.items():
        if reason.startswith(("crashed", "ran out", "wrong")):
            print(f"{problem}: {name} {reason}", file=sys.stderr)
    return race


def run(path: Path | None, device: str, resume: bool, part: slice | None) -> None:
    """Record the standard setups, or a part of them, as `dnnkit record` does."""
    recording = blank_recording(devices.resolve(device))
    if path and not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to write {path.name} in")
    if path and path.exists():
        if not resume:
            raise FileExistsError(f"{path} exists; delete it, or add to it with --resume")
        earlier = recorded(path)
        if (earlier.device_name, earlier.versions) != (recording.device_name, recording.versions):
            raise ValueError(
                f"{path} was recorded on {earlier.device_name} with {earlier.versions}"
            )
        recording = earlier
    record(recording, standard_setups()[part or slice(None)], path)
