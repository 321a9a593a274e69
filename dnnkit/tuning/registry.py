"""The candidates of a race: the built-in algorithms, and the functions that a user registers."""

import inspect
import operator
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from dnnkit import backend
from dnnkit.backend import Array
from dnnkit.kernels.conv import BUILT_IN, Algorithm, ConvProblem
from dnnkit.kernels.conv.problem import check_direction
from dnnkit.tuning import stopping
from dnnkit.tuning.dependencies import dependencies, is_users

Function = TypeVar("Function", bound=Callable[..., Array])


@dataclass(eq=False, kw_only=True)
class UserAlgorithm(Algorithm):
    """A user's function for one direction, with the interface of a built-in algorithm."""

    name: str
    directions: tuple[str, ...]
    function: Callable[[ConvProblem, Array, Array], Array]
    device: str | None
    refusal: Callable[[ConvProblem], str | None] | None
    deterministic: bool
    capturable = False  # it may wait for the GPU, or call a library that cannot be captured

    def __post_init__(self) -> None:
        self._dependencies = dependencies(self.function, self.refusal)

    def has_changed(self) -> bool:
        """Whether a helper or constant of the function was redefined since this object was made."""
        before, now = self._dependencies, dependencies(self.function, self.refusal)
        return len(before) != len(now) or not all(map(operator.is_, before, now))

    def refuses(self, problem: ConvProblem) -> str | None:
        if self.device not in (None, problem.device):
            return "needs an NVIDIA GPU" if self.device == "cuda" else "runs only on the CPU"
        return self.refusal(problem) if self.refusal else None

    def forward(self, problem: ConvProblem, setting: int, a: Array, b: Array, out: Array) -> None:
        a, b = (backend.convert(x, layout="NCHW") for x in (a, b))
        with stopping.interruptible():
            result = self.function(problem, a, b)
        if getattr(result, "shape", None) != out.shape:
            got = f"shape {result.shape}" if hasattr(result, "shape") else repr(result)
            raise ValueError(f"{self.name} returned {got}; expected an array of shape {out.shape}")
        backend.assign(out, backend.to_device(result, problem.device))

    backward_data = backward_weights = forward

    def source(self) -> dict[str, str]:
        """The text of the function, followed by that of the user's functions that it calls."""
        used = filter(inspect.isfunction, dependencies(self.function))
        texts = dict.fromkeys(_source_of(function) for function in used if is_users(function))
        return {self.name: "\n\n".join(texts) or _source_of(self.function)}


def _source_of(function: Callable[..., object]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return f"# Python has not kept the source of {getattr(function, '__name__', function)}.\n"


_registered: dict[tuple[str, str], UserAlgorithm] = {}
_lock = threading.Lock()  # not `backend.lock`, which a race holds while it runs a slow function


def algorithm(
    operation: str,
    direction: str,
    *,
    name: str | None = None,
    device: str | None = None,
    refuses: Callable[[ConvProblem], str | None] | None = None,
    deterministic: bool = False,
) -> Callable[[Function], Function]:
    """Add a function to every race for this direction. Registering a name again replaces it.

        "forward"            function(problem, x, w)  → y
        "backward_data"      function(problem, dy, w) → dx
        "backward_weights"   function(problem, x, dy) → dw

    The arrays are in C order, on the problem's device, and must not be changed. `device` limits
    the function to "cpu" or "cuda". `refuses(problem)` returns the reason why the function cannot
    solve a problem, or None if it can. A deterministic trainer uses the function only if it is
    declared `deterministic`.
    """
    _check(operation, direction)
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f'device must be "cpu", "cuda" or None, not {device!r}')

    def register(function: Function) -> Function:
        title = name or function.__name__
        if title == "auto" or any(title == known.name for known in BUILT_IN):
            raise ValueError(
                f'dnnkit already uses the name {title!r}; rename the function or pass name="..."'
            )
        entry = UserAlgorithm(
            name=title,
            directions=(direction,),
            function=function,
            device=device,
            refusal=refuses,
            deterministic=deterministic,
        )
        with _lock:
            _registered[title, direction] = entry
        return function

    return register


def remove_algorithm(name: str) -> None:
    """Remove a registered algorithm from all its directions."""
    with _lock:
        keys = [key for key in _registered if key[0] == name]
        for key in keys:
            del _registered[key]
    if not keys:
        raise ValueError(f"no algorithm named {name!r} has been registered")


def algorithms(operation: str = "conv", direction: str | None = None) -> list[str]:
    """The names of the algorithms for a direction, or for any."""
    _check(operation, direction or "forward")
    return list(dict.fromkeys(candidate.name for candidate in candidates(direction)))


def candidates(direction: str | None = None) -> tuple[Algorithm, ...]:
    """The algorithms for a direction, or for any.

    A user's algorithm becomes a new object when its code changes. So a result that was stored
    under the old candidates is not found again.
    """
    with _lock:
        _registered.update({k: replace(a) for k, a in _registered.items() if a.has_changed()})
        known = (*BUILT_IN, *_registered.values())
    return tuple(a for a in known if direction is None or direction in a.directions)


def _check(operation: str, direction: str) -> None:
    if operation != "conv":
        raise ValueError(f'only "conv" has a choice of algorithms, not {operation!r}')
    check_direction(direction)
