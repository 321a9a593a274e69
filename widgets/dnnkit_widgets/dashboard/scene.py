"""What the reader has chosen to look at, and the library's instruments that do the looking."""

import weakref
from functools import cached_property
from typing import Any

from dnnkit import nn
from dnnkit.datasets import Split
from dnnkit.nn.conv import Conv
from dnnkit.training import Snapshot, Trainer
from dnnkit.training.inspection.exam import Exam
from dnnkit.training.inspection.probe import Place, examples_within, places_in
from dnnkit.training.inspection.snapshot import example

_EXAMPLES = 32
_VALUES = 2**25  # that a look's activations may hold; a large network gets fewer examples


class Scene:
    """The choices of tab, layer and image, and what the tabs remember from frame to frame."""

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
        self.follows_drawing = False  # rather than the test image; whichever came last
        self.version = 0  # rises with each choice

        self.problem = ""  # what went wrong in the last look
        self.is_unfinished = False  # a tab has left some of its work for the next frame
        self.notes: dict[Any, Any] = {}
        self.notes_on: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()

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
    def exam(self) -> Exam:
        return Exam(self.trainer)

    def snapshot(self, guest: Split | None = None) -> Snapshot:
        """A small look, in which the chosen test image comes first."""
        guest = guest or example(self.trainer.data.test, self.image)
        return Snapshot(self.trainer, self.examples, guest)

    def nearest(self, has: Any) -> Place | None:
        """The chosen layer if it passes the test; else the last that does, or the next."""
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
