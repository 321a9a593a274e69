"""Jupyter widgets for dnnkit: `import dnnkit_widgets as dw`."""

from dnnkit_widgets.dashboard.run import Run, live
from dnnkit_widgets.explorers.arithmetic import arithmetic
from dnnkit_widgets.explorers.layout import layout
from dnnkit_widgets.explorers.tracer import tracer
from dnnkit_widgets.kernel.view import kernel
from dnnkit_widgets.racing.view import race

__all__ = ["Run", "arithmetic", "kernel", "layout", "live", "race", "tracer"]
