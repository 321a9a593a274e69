"""JupyterHub for a class on one machine. docs/hub.md explains how to use this file."""

import os
import sys
from pathlib import Path

c = get_config()  # noqa: F821 (JupyterHub provides it)

SHARED = Path(os.environ.get("DNNKIT_SHARED", "/srv/dnnkit"))
USUAL = {"gpu_gib": 2, "threads": 1}
EXCEPTIONS = {"instructor": {"gpu_gib": 8, "threads": 4}}  # by user name


def set_limits(spawner) -> None:  # noqa: ANN001
    limits = USUAL | EXCEPTIONS.get(spawner.user.name, {})
    spawner.environment = spawner.environment | {
        "DNNKIT_DATA": str(SHARED / "data"),
        "DNNKIT_CACHE": str(SHARED / "cache"),
        "CUPY_GPU_MEMORY_LIMIT": str(int(limits["gpu_gib"] * 2**30)),
        "OMP_NUM_THREADS": str(limits["threads"]),
        "OPENBLAS_NUM_THREADS": str(limits["threads"]),
        "MKL_NUM_THREADS": str(limits["threads"]),
    }


c.Spawner.pre_spawn_hook = set_limits

# Students log in with their accounts on this machine.
c.PAMAuthenticator.allowed_groups = {"students"}

# As the student: copy or update the lessons, and then start their JupyterLab.
START = '"$0" -m dnnkit lab --copy-only; exec "$0" -m jupyterhub.singleuser "$@"'
c.Spawner.cmd = ["sh", "-c", START, sys.executable]
c.Spawner.default_url = "/lab/tree/dnnkit-lessons"

# A kernel left idle for an hour is shut down, even in an open tab, which frees its GPU memory.
c.Spawner.args = [
    "--MappingKernelManager.cull_idle_timeout=3600",
    "--MappingKernelManager.cull_connected=True",
]

# This machine only. Put an HTTPS proxy in front, or set ssl_key and ssl_cert and open it up.
c.JupyterHub.bind_url = "http://127.0.0.1:8000"
