"""The arguments that layers share: read in all the forms that PyTorch allows, and printed."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from dnnkit._util.checks import whole
from dnnkit.backend import Shape

Size: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]

_PER_AXIS = ("kernel_size", "stride", "padding", "dilation", "output_padding", "output_size")


def per_axis(name: str, value: Any, ndim: int, least: int = 1) -> Shape:
    """3 → (3, 3)."""
    return tuple(whole(name, item, least) for item in _one_each(name, value, ndim))


def shape_of(name: str, value: Any) -> Shape:
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a tuple of sizes, the batch's first, not {value!r}")
    return tuple(whole(name, size) for size in value)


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


def describe(layer: object) -> str:
    """A constructor's arguments, read back from attributes of the same names, without defaults."""
    words: list[str] = []
    for name, argument in inspect.signature(type(layer)).parameters.items():
        value = vars(layer).get(name, argument.default)
        if name == "bias" and isinstance(argument.default, bool) and not isinstance(value, bool):
            value = value is not None
        if not _is_plain(value):
            continue
        if argument.kind is argument.VAR_POSITIONAL and isinstance(value, tuple):
            words += map(repr, value)
            continue
        if name in _PER_AXIS and isinstance(value, tuple) and value == value[:1] * len(value):
            value = value[0] if value and isinstance(value[0], int) else value  # (3, 3) → 3
        if argument.default is argument.empty and argument.kind is not argument.KEYWORD_ONLY:
            words.append(repr(value))
        elif value != argument.default:
            words.append(f"{name}={value!r}")
    return ", ".join(words)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, int | float | str)
