"""`import dnnkit` is quick, and works where there is no Jupyter or GPU."""

import subprocess
import sys

HEAVY = {
    *("IPython", "ipykernel", "ipywidgets", "anywidget", "traitlets", "dnnkit_widgets"),
    *("jupyter_client", "jupyter_core", "jupyterlab", "nbformat", "nbgrader"),
    *("matplotlib", "cupy", "cudnn", "torch", "onnx", "pcpp", "pycparser"),
}

# Records attempts, and not `sys.modules`, so that it also sees packages that are not installed.
SPY = """
import sys

class Spy:
    def find_spec(name, path, target=None):
        print(name)

sys.meta_path.insert(0, Spy)
import dnnkit, dnnkit.cli
"""


def test_importing_dnnkit_loads_no_jupyter_matplotlib_cupy_or_pytorch():
    tried = set(subprocess.check_output([sys.executable, "-c", SPY], text=True).split())
    assert "numpy" in tried
    assert tried & HEAVY == set()
