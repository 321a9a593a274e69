"""Overview: the curves, the chosen layer's arrays, and some test images."""

from typing import Any

from dnnkit import nn
from dnnkit._util.units import format_shape
from dnnkit.nn.activations import Activation
from dnnkit.nn.batch_norm import BatchNorm
from dnnkit.training import Snapshot
from dnnkit.training.inspection.snapshot import Arrays
from dnnkit_widgets.dashboard.cards import maps, races
from dnnkit_widgets.dashboard.loop import Loop
from dnnkit_widgets.dashboard.selection import Selection
from dnnkit_widgets.dashboard.tabs import predictions
from dnnkit_widgets.drawing.charts import HeatMap
from dnnkit_widgets.drawing.frames import Frame


def kind_of(layer: nn.Layer | None) -> str:
    return type(layer).__name__ if layer else "Input"


def family_of(layer: nn.Layer | None) -> str:
    """The group of layers that it belongs to, which decides its colour."""
    if isinstance(layer, BatchNorm):
        return "normalisation"
    if isinstance(layer, Activation):
        return "activation"
    if "Pool" in kind_of(layer):
        return "pooling"
    return "weights" if layer and layer.parameters() else "other"


def strip(selection: Selection) -> list[dict[str, Any]]:
    if "strip" not in selection.cache:
        selection.cache["strip"] = [
            {
                "name": place.name,
                "kind": kind_of(place.layer),
                "family": family_of(place.layer),
                "shape": format_shape(place.shape),
                "description": repr(place.layer) if place.layer else "standardised pixels",
            }
            for place in selection.places.values()
        ]
    return [chip | {"chosen": chip["name"] == selection.layer} for chip in selection.cache["strip"]]


def scale_note(snapshot: Snapshot) -> str:
    return "" if snapshot.loss_scale == 1 else f"× {snapshot.loss_scale:g}"


def weight_card(selection: Selection, title: str, arrays: Arrays, name: str) -> HeatMap:
    """Maps of a parameter, with a note if it belongs to another layer than the chosen one."""
    card = maps.weight_maps(title, arrays, name, selection.trainer.data.train.images.shape[1:])
    if not selection.has_weights:
        card.note = " · ".join(filter(None, [f"{selection.layer} has none", card.note]))
    return card


def layer_cards(selection: Selection, loop: Loop, snapshot: Snapshot) -> Frame:
    """The chosen layer's output for the chosen image, its gradient, its filters and algorithms."""
    layer, weight = selection.layer, selection.weight_name()
    return {
        "activations": maps.feature_maps(f"Output of {layer}", snapshot.activations, layer),
        "gradients": maps.feature_maps(
            "Its gradient", snapshot.gradients, layer, palette="signed", note=scale_note(snapshot)
        ),
        "filters": weight and weight_card(selection, weight, snapshot.weights, weight),
        **races.race_cards(selection, loop),
        **predictions.gallery(selection),
    }


def panel(selection: Selection, loop: Loop) -> Frame:
    snapshot, layer, weight = selection.snapshot(), selection.layer, selection.weight_name()
    return {
        "layers": strip(selection),
        **layer_cards(selection, loop, snapshot),
        "activation_histogram": maps.distribution("Outputs", snapshot.activations, layer, "blue"),
        "gradient_histogram": maps.gradient_sizes(snapshot.gradients, layer),
        "weight_histogram": weight and maps.distribution(weight, snapshot.weights, weight, "green"),
    }
