"""The tabs. tabs.js lays out each one's cards; here, two functions fill them.

`curves` reads only the history, which costs next to nothing. `panel` looks inside the network.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dnnkit import backend
from dnnkit_widgets.dashboard.loop import Loop
from dnnkit_widgets.dashboard.scene import Scene
from dnnkit_widgets.dashboard.tabs import (
    activations,
    curves,
    diagnosis,
    gradients,
    network,
    overview,
    precision,
    predictions,
    rewind,
)
from dnnkit_widgets.drawing.frames import Frame

Filler = Callable[[Scene, Loop], Frame]


class Tab(NamedTuple):
    """`rows` lay out the still, below any findings: each names cards that stand side by side."""

    curves: Filler
    panel: Filler
    rows: Sequence[str]


def _nothing(scene: Scene, loop: Loop) -> Frame:
    return {}


_MAPS, _RACES = "activations gradients filters", "forward backward_data backward_weights"
_HISTOGRAMS = "activation_histogram gradient_histogram weight_histogram"

TABS = {
    "Overview": Tab(
        curves.loss_and_accuracy,
        overview.panel,
        ["loss accuracy", _MAPS, _HISTOGRAMS, _RACES, "predictions"],
    ),
    "Network": Tab(_nothing, network.panel, ["diagram", _MAPS, _RACES]),
    "Activations": Tab(
        _nothing, activations.panel, ["activations over_time", "spread idle", "means variances"]
    ),
    "Gradients": Tab(
        _nothing,
        gradients.panel,
        ["gradients weight_gradients saliency", "flow updates", "not_finite"],
    ),
    "Precision": Tab(
        precision.history, precision.panel, ["exponents", "losses underflow", "loss scale_history"]
    ),
    "Predictions": Tab(
        _nothing, predictions.panel, ["confusion mistakes", "predictions", "seen verdict"]
    ),
    "Diagnosis": Tab(curves.loss_and_accuracy, diagnosis.panel, ["loss flow"]),
    "Rewind": Tab(rewind.history, rewind.panel, ["branches", "events"]),
}


def checked(tab: str) -> str:
    if tab not in TABS:
        raise ValueError(f"tab must be one of {', '.join(TABS)}, not {tab!r}")
    return tab


def panel(scene: Scene, loop: Loop, tab: str) -> Frame:
    """A look that fails is reported on the page. It does not stop the run, or hide its error."""
    scene.problem, scene.is_unfinished = "", False
    try:
        with backend.lock:
            return TABS[tab].panel(scene, loop)
    except Exception as error:
        scene.problem = f"This tab cannot look inside the network. {type(error).__name__}: {error}"
        return {}


def whole_frame(scene: Scene, loop: Loop, tab: str) -> Frame:
    """For a still, which cannot leave anything for later."""
    before = scene.problem, scene.is_unfinished
    frame = panel(scene, loop, tab)
    while scene.is_unfinished and not scene.problem:
        frame = panel(scene, loop, tab)
    if scene.problem:
        frame = diagnosis.trouble(scene.problem)
    scene.problem, scene.is_unfinished = before
    return frame | TABS[tab].curves(scene, loop)
