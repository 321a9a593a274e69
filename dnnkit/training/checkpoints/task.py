"""What a checkpoint cannot bring back, and so must find unchanged: the layers, data and loss."""

import json
import weakref
import zlib
from typing import Any

from dnnkit import nn
from dnnkit.datasets import Dataset, Split
from dnnkit.nn import arguments
from dnnkit.training.objective import Objective

_ADVICE = "; dk.load_weights takes the weights alone"
_image_checksums: weakref.WeakKeyDictionary[Split, int] = weakref.WeakKeyDictionary()


def describe(model: nn.Layer, data: Dataset, objective: Objective) -> dict[str, Any]:
    train, layers = data.train, dict(model.named_layers())
    if train not in _image_checksums:
        _image_checksums[train] = zlib.crc32(train.images.tobytes())
    task = {
        "layers": {name: type(layer).__name__ for name, layer in layers.items()},
        "layer_settings": {name: _settings(layer) for name, layer in layers.items()},
        "data": data.name,
        "images": train.images.shape,
        "images_crc32": _image_checksums[train],
        "labels_crc32": zlib.crc32(train.labels.astype("<i8").data),
        "loss": type(objective.loss).__name__,
        "label_smoothing": getattr(objective.loss, "label_smoothing", 0.0),
        "target": objective.target,
    }
    return json.loads(json.dumps(task, skipkeys=True))  # in the form that a file gives back


def _settings(layer: nn.Layer) -> dict[str, Any]:
    settings = arguments.settings(layer)
    if "padding" in settings and hasattr(layer, "window"):  # 1, (1, 1) and "same" can be equal
        settings["padding"] = getattr(layer.window, "padding", None)
    return {name: value for name, value in settings.items() if name not in ("algorithm", "device")}


def check(then: dict[str, Any], now: dict[str, Any], settings: bool) -> None:
    """Refuse a difference. Without `settings`, a layer's adjustable settings may differ."""
    for name in reversed(now["layers"] | then["layers"]):
        there, here = (task["layers"].get(name, "missing") for task in (then, now))
        if there != here:
            raise ValueError(
                f"it is of another model: {name or 'the whole'} is {there} there, and {here} "
                f"here{_ADVICE}"
            )
    for name, saved in then["layer_settings"].items():
        for key, there in saved.items():
            here, is_fixed = now["layer_settings"][name].get(key, there), key in arguments.FIXED
            if there != here and (settings or is_fixed):
                advice = _ADVICE if is_fixed else f"; set it to {there}, or pass settings=False"
                raise ValueError(f"layer {name!r} has {key}={there} there, and {here} here{advice}")
    for key, difference in (
        ("images", f"{now['data']}, {tuple(now['images'])}"),
        ("labels_crc32", "has other labels or another order"),
        ("images_crc32", "has other training images, perhaps from a split with another seed"),
    ):
        if then[key] not in (now[key], None):
            was = f"{then['data']}, {tuple(then['images'])}"
            raise ValueError(
                f"it was trained on other data ({was}); this data: {difference}{_ADVICE}"
            )
    for key in ("loss", "label_smoothing", "target"):
        if then[key] != now[key]:
            raise ValueError(f"its {key} is {then[key]}, and this trainer's is {now[key]}{_ADVICE}")
