"""Many students on one machine: the JupyterHub example, and processes that share a GPU."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from dnnkit.course.lessons import sources

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[1] / "examples" / "jupyterhub_config.py"

# The example as it is, but without accounts on this machine, and on ports that are free.
OVERRIDES = """
load_subconfig({example!r})
c.JupyterHub.authenticator_class = "null"
c.JupyterHub.spawner_class = "simple"
c.SimpleLocalProcessSpawner.home_dir_template = {homes!r}
c.Spawner.args += ["--allow-root"]
c.Spawner.http_timeout = 120
c.JupyterHub.bind_url = "http://127.0.0.1:{ports[0]}"
c.JupyterHub.hub_bind_url = "http://127.0.0.1:{ports[1]}"
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{ports[2]}"
c.JupyterHub.services = [dict(name="test", api_token={token!r})]
scopes = ["admin:users", "admin:servers", "access:servers"]
c.JupyterHub.load_roles = [dict(name="test", services=["test"], scopes=scopes)]
"""


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


class Hub:
    def __init__(self, port, token):
        self.address, self.headers = f"127.0.0.1:{port}", {"Authorization": f"token {token}"}

    def call(self, method, path):
        url = f"http://{self.address}{path}"
        response = requests.request(method, url, headers=self.headers, timeout=120)
        response.raise_for_status()
        return response.content and response.json()

    def wait_for(self, path, condition=bool):
        for _ in range(300):
            with contextlib.suppress(requests.RequestException):
                if condition(self.call("GET", path)):
                    return
            time.sleep(0.5)
        raise TimeoutError(path)

    @contextlib.contextmanager
    def kernel(self, user):
        """Start a new user's server and a kernel in it, and yield a function that runs a cell."""
        import websocket

        self.call("POST", f"/hub/api/users/{user}")
        self.call("POST", f"/hub/api/users/{user}/server")
        self.wait_for(f"/hub/api/users/{user}", lambda model: model["server"])
        kernel = self.call("POST", f"/user/{user}/api/kernels")["id"]
        url = f"ws://{self.address}/user/{user}/api/kernels/{kernel}/channels"
        link = websocket.create_connection(url, 300, header=self.headers, skip_utf8_validation=True)
        with contextlib.closing(link):
            yield lambda code: execute(link, code)


def execute(link, code):
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    link.send(json.dumps(request | {"content": {"code": code, "silent": False}}))
    while True:
        frame = link.recv()  # the widgets' arrays come as bytes
        if isinstance(frame, str) and (message := json.loads(frame))["msg_type"] == "execute_reply":
            assert message["content"]["status"] == "ok", (code, message["content"].get("evalue"))
            return


@pytest.fixture
def hub(tmp_path):
    pytest.importorskip("jupyterhub", reason="needs JupyterHub, from the hub extra")
    if not shutil.which("configurable-http-proxy"):
        pytest.skip("needs the hub's proxy: npm install -g configurable-http-proxy")
    ports, token = free_ports(3), secrets.token_hex(16)
    homes = str(tmp_path / "home" / "{username}")
    config = OVERRIDES.format(example=str(EXAMPLE), homes=homes, ports=ports, token=token)
    (tmp_path / "jupyterhub_config.py").write_text(config)
    environment = os.environ | {"DNNKIT_SHARED": str(tmp_path / "shared")}
    process = subprocess.Popen([sys.executable, "-m", "jupyterhub"], cwd=tmp_path, env=environment)
    try:
        hub = Hub(ports[0], token)
        hub.wait_for("/hub/api")
        yield hub
    finally:
        process.terminate()  # the hub stops its proxy and its users' servers
        process.wait()


def test_two_users_of_the_hub_train_lesson_1_at_once(hub, tmp_path):
    together = threading.Barrier(2, timeout=300)

    def attend(user, gib):
        with hub.kernel(user) as run:
            run(f"import os; assert os.environ['CUPY_GPU_MEMORY_LIMIT'] == '{gib * 2**30}'")
            run(f"assert os.environ['DNNKIT_DATA'] == {str(tmp_path / 'shared' / 'data')!r}")
            path = f"/user/{user}/api/contents/dnnkit-lessons/{sources.paths()[0].name}"
            cells = hub.call("GET", path)["content"]["cells"]
            together.wait()
            began = time.monotonic()
            for cell in cells:
                if cell["cell_type"] == "code":
                    run(cell["source"])
            run("assert trainer.evaluate().accuracy > 0.9")
            return began, time.monotonic()

    with ThreadPoolExecutor(2) as users:
        starts, ends = zip(*users.map(attend, ("student", "instructor"), (2, 8)), strict=True)
    assert max(starts) < min(ends)
    assert list((tmp_path / "shared" / "cache" / "find").glob("*.json"))


STUDENT = """
import json, sys
import cupy, numpy as np
import dnnkit as dk

pool = cupy.get_default_memory_pool()
digits = dk.datasets.mnist_sample()
padded = np.pad(digits.train.images, ((0, 0), (0, 0), (2, 2), (2, 2))).repeat(3, axis=1)
colour = dk.datasets.from_arrays(padded, digits.train.labels)

report = {"limit": pool.get_limit(), "accuracies": [], "held": []}
for name, data, lr in (("lenet", digits, 0.05), ("resnet9", colour, 0.1)):
    trainer = dk.recipes[name].trainer(data, epochs=6, lr=lr, batch_size=128, augment=None)
    trainer.fit(6, progress=False)
    report["accuracies"].append(trainer.evaluate().accuracy)
    report["held"].append(pool.total_bytes())
del trainer
try:
    dk.recipes["resnet9"].trainer(colour, batch_size=3200, precision="float32").advance()
except MemoryError as error:
    report["refusal"] = str(error)
print(json.dumps(report))
"""


@pytest.mark.gpu
def test_eight_processes_share_a_gpu_and_a_tuning_cache(tmp_path):
    limit = 2**30
    limits = {"CUPY_GPU_MEMORY_LIMIT": str(limit), "OMP_NUM_THREADS": "1"}
    environment = os.environ | limits | {"DNNKIT_CACHE": str(tmp_path)}

    def student(_):
        command = [sys.executable, "-c", STUDENT]
        return json.loads(subprocess.check_output(command, env=environment, timeout=540))

    with ThreadPoolExecutor(8) as students:
        reports = list(students.map(student, range(8)))
    for report in reports:
        assert report["limit"] == limit
        assert min(report["accuracies"]) > 0.9
        assert 0 < max(report["held"]) <= limit
        assert "free of 1.0 GiB" in report["refusal"]
    races = list((tmp_path / "find").iterdir())
    assert races and all(json.loads(race.read_text("utf-8"))[1]["ranked"] for race in races)
