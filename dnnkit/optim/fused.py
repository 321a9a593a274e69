"""The update of update.py as three kernels, whatever the number of parameters.

For that, all the weights move into one long array, and likewise their gradients and slots.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnkit import backend
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array
from dnnkit.backend.cuda.loader import THREADS, TemplateKernel
from dnnkit.nn import Buffer, Layer
from dnnkit.optim import scaling
from dnnkit.optim.optimizers import SGD, Adam, AdamW, Optimizer
from dnnkit.optim.update import RECORD, Update

LONGEST_BURST = 512
_ALIGNMENT = 64  # elements; every array starts where wide loads can read it
_SHARES = 512  # blocks that share the sum of squares

_sum_squares = TemplateKernel(__file__, "update.cu", "sum_squares")
_judge = TemplateKernel(__file__, "update.cu", "judge")
_guard = TemplateKernel(__file__, "update.cu", "guard")
_sgd = TemplateKernel(__file__, "update.cu", "sgd")
_adam = TemplateKernel(__file__, "update.cu", "adam")


def has_kernel(optimizer: Optimizer) -> bool:
    """A subclass may have changed the rule, so only these exact types qualify."""
    return type(optimizer) in (SGD, Adam, AdamW)


class FusedUpdate(Update):
    capturable = True

    def __init__(self, model: Layer, optimizer: Optimizer) -> None:
        super().__init__(model, optimizer)
        parameters = model.parameters()
        weights = list(parameters.values())
        slots = [[self.memory.slots[slot][name] for name in parameters] for slot in optimizer.slots]
        packed = [_pack(weights), _pack(weights, "_grad"), *map(_pack, slots)]
        places = zip(weights, _places(weights), strict=True)
        self.runs = []  # of neighbours that are not frozen
        for frozen, neighbours in itertools.groupby(places, key=lambda pair: pair[0].frozen):
            run = [place for _, place in neighbours]
            if not frozen:
                self.runs.append([array[run[0].start : run[-1].stop] for array in packed])
        self.live = _pack(self.statistics) if self.statistics else None
        self.backup = None if self.live is None else self.live.copy()

        xp = backend.namespace("cuda")
        self.blocks = min(_SHARES, ceil_div(packed[0].size, 1024))
        self.shares = xp.zeros((len(self.runs), self.blocks), packed[0].dtype)
        self.verdict = xp.zeros(5, packed[0].dtype)
        self.ledger = xp.zeros((1 + LONGEST_BURST, len(RECORD)))  # counters, then the records
        self.step, self.scale = self.ledger[0, 0:1], self.ledger[0, 1:2]

    def begin(self, step: int, rates: Sequence[float], loss_scale: scaling.LossScale) -> None:
        self.loss_scale = loss_scale
        page = np.zeros((1 + len(rates), len(RECORD)))
        page[0] = (
            step,
            loss_scale.value,
            loss_scale.streak,
            self.memory.updates,
            0,
            loss_scale.dynamic,
        )
        page[1:, 0] = rates
        self.page = self.ledger[: len(page)]
        self.page.set(page)
        self._keep_statistics()

    def __call__(self, losses: Array, hits: Array | None) -> None:
        for (_, gradients, *_), shares in zip(self.runs, self.shares, strict=True):
            _sum_squares(self.blocks, gradients, shares)
        rule, settings = self._rule()
        _judge(
            1,
            *(losses, hits, self.shares.reshape(-1), self.ledger, self.verdict),
            float16=self.float16,
            smallest_scale=scaling.SMALLEST,
            growth_interval=scaling.GROWTH_INTERVAL,
            max_norm=float(self.optimizer.max_grad_norm or 0),
            beta1=settings.get("beta1", 0.0),
            beta2=settings.get("beta2", 0.0),
        )
        for run in self.runs:
            rule(ceil_div(run[0].size // 4, THREADS), self.verdict, *run, **settings)
        if self.live is not None:
            _guard(ceil_div(self.live.size, THREADS), self.verdict, self.live, self.backup)

    def end(self) -> np.ndarray:
        self._restore_statistics()
        page = self.page.get()
        self.loss_scale.value = float(page[0, 1])
        self.loss_scale.streak, self.memory.updates, taken = map(int, page[0, 2:5])
        return page[1 : 1 + taken]

    def _keep_statistics(self) -> None:
        if self.live is not None:
            backend.assign(self.backup, self.live)

    def _restore_statistics(self) -> None:
        if self.live is not None:
            backend.assign(self.live, self.backup)

    def _rule(self) -> tuple[TemplateKernel, dict[str, Any]]:
        o = self.optimizer
        if isinstance(o, SGD):
            return _sgd, {"momentum": o.momentum, "decay": o.weight_decay, "nesterov": o.nesterov}
        assert isinstance(o, Adam)
        betas = {"beta1": o.betas[0], "beta2": o.betas[1]}
        return _adam, betas | {"eps": o.eps, "decay": o.weight_decay, "decoupled": o._decoupled}


def _places(holders: Sequence[Buffer]) -> list[slice]:
    sizes = (ceil_div(holder.data.size, _ALIGNMENT) * _ALIGNMENT for holder in holders)
    return list(
        itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=0)))
    )


def _pack(holders: Sequence[Buffer], attribute: str = "_data") -> Array:
    """One array with all their values. Each holder is left with a view of its part."""
    places, bases = _places(holders), [getattr(holder, attribute).base for holder in holders]
    if all(base is bases[0] is not None and base.size == places[-1].stop for base in bases):
        return bases[0]  # an earlier plan has done it
    memory = backend.zeros((places[-1].stop,), holders[0].data.dtype, "cuda")
    for holder, place in zip(holders, places, strict=True):
        old = getattr(holder, attribute)
        new = memory[place][: old.size].reshape(old.shape)
        new[...] = old
        setattr(holder, attribute, new)
    return memory
