"""The tab, layer and image that the user has chosen, and the probe of the network for them."""

import weakref
from functools import cached_property
from typing import Any

from dnnkit import nn
from dnnkit.datasets import Split
from dnnkit.nn.conv import Conv
from dnnkit.training import Snapshot, Trainer
from dnnkit.training.inspection.incremental_evaluation import IncrementalEvaluation
from dnnkit.training.inspection.probe import Place, examples_within, places_in
from dnnkit.training.inspection.snapshot import example

_EXAMPLES = 32
_VALUES = 2**25  # that a probe's activations may hold; a large network gets fewer examples


class Selection:
    """The user's choices, and the results that the tabs keep from one frame to the next."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        places = places_in(trainer.model, trainer.data.train.images.shape[1:])
        self.places = {place.name: place for place in places}
        self.examples = min(examples_within(places, _VALUES), _EXAMPLES)

        self.tab = "Overview"
        self.layer = next(p.name for p in places[1:] if p.layer.parameters())
        self.image = self.channel = 0
        self.compiled = False
        self.strokes: list[list[list[float]]] = []
        self.follows_drawing = False  # whether the drawing was chosen after the test image
        self.version = 0  # rises with each choice

        self.probe_error = ""  # the error of the last probe, if it failed
        self.is_unfinished = False  # a tab has left some of its work for the next frame
        self.cache: dict[Any, Any] = {}
        self.cache_by_object: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = (
            weakref.WeakKeyDictionary()
        )

    def select(self, *, layer: str | None = None, tab: str | None = None, **others: Any) -> None:
        if layer is not None and layer not in self.places:
            raise ValueError(f"layer must be one of {', '.join(self.places)}, not {layer!r}")
        if layer is not None:
            self.layer, self.channel = layer, 0
        self.tab = tab or self.tab
        for name in ("image", "channel", "compiled", "strokes"):
            setattr(self, name, others.get(name, getattr(self, name)))
        if others.keys() & {"image", "strokes"}:
            self.follows_drawing = bool(others.get("strokes"))
        self.version += 1

    @cached_property
    def exam(self) -> IncrementalEvaluation:
        return IncrementalEvaluation(self.trainer)

    def snapshot(self, first: Split | None = None) -> Snapshot:
        """Probe part of the next batch. The first example is `first`, or the chosen test image."""
        first = first or example(self.trainer.data.test, self.image)
        return self.trainer.lazy_probe(self.examples, first)

    def nearest(self, has: Any) -> Place | None:
        """The chosen layer if `has(layer)`, or else the nearest such layer before it, or after."""
        places = list(self.places.values())[1:]
        at = list(self.places).index(self.layer)
        return next((p for p in (*reversed(places[:at]), *places[at:]) if has(p.layer)), None)

    @property
    def convolution(self) -> Place | None:
        return self.nearest(lambda layer: isinstance(layer, Conv))

    def weight_name(self) -> str | None:
        """The chosen layer's main parameter. If it has none, that of the nearest with a matrix."""

        def matrices(layer: nn.Layer) -> list[nn.Parameter]:
            return [p for p in layer.parameters().values() if len(p.shape) > 1]

        place = self.places[self.layer] if self.has_weights else self.nearest(matrices)
        if place is None:
            return None
        parameter = (matrices(place.layer) or list(place.layer.parameters().values()))[0]
        return next(name for name, p in self.trainer.model.parameters().items() if p is parameter)

    @property
    def has_weights(self) -> bool:
        """Whether the chosen layer has parameters."""
        layer = self.places[self.layer].layer
        return layer is not None and bool(layer.parameters())
