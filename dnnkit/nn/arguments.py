"""Reading the arguments that layers share, in all the forms that PyTorch allows."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from dnnkit.backend import Shape

Size: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]


def whole(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}")
    return operator.index(value)


def per_axis(name: str, value: Any, ndim: int, least: int = 1) -> Shape:
    """3 → (3, 3)."""
    return tuple(whole(name, item, least) for item in _one_each(name, value, ndim))


def padding_pairs(padding: Padding, span: Shape, stride: Shape) -> tuple[tuple[int, int], ...]:
    """(before, after) on each axis. "same" puts an odd pixel after, as PyTorch does."""
    if padding == "same":
        if max(stride) > 1:
            raise ValueError(f'padding="same" needs stride 1, not {stride}')
        return tuple(((size - 1) // 2, size // 2) for size in span)
    if isinstance(padding, str) and padding != "valid":
        raise ValueError(f'padding must be "same", "valid" or numbers, not {padding!r}')
    amounts = _one_each("padding", 0 if padding == "valid" else padding, len(span))
    pairs = (per_axis("padding", amount, 2, least=0) for amount in amounts)
    return tuple((before, after) for before, after in pairs)


def _one_each(name: str, value: Any, count: int) -> Sequence[Any]:
    values = value if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} must be one value or {count} of them, not {value!r}")
    return values


def axis_names(ndim: int) -> str:
    return ("L", "H, W", "D, H, W")[ndim - 1]
