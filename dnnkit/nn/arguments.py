"""The arguments of layers: reading the forms that PyTorch allows, printing and changing them."""

import functools
import inspect
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from dnnkit._util.checks import unknown_attribute, whole
from dnnkit.backend import Shape
from dnnkit.nn.parameter import Buffer
from dnnkit.ops.window import Window

Size: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]

_PER_AXIS = ("kernel_size", "stride", "padding", "dilation", "output_padding", "output_size")

FIXED = {
    *_PER_AXIS,
    *("in_channels", "out_channels", "groups", "in_features", "out_features", "num_features"),
    *("affine", "track_running_stats", "per_activation", "mode", "align_corners"),
    *("approximate", "normalized_shape", "elementwise_affine", "num_groups", "num_channels"),
}
"""The arguments that decide a layer's weights or window. They cannot be changed later."""

RESTRICTED = {*FIXED, "weight", "bias", "running_mean", "running_var", "num_batches_tracked"}


def per_axis(name: str, value: Any, ndim: int, least: int = 1) -> Shape:
    """3 → (3, 3)."""
    return tuple(whole(name, item, least) for item in _one_each(name, value, ndim))


def shape_of(name: str, value: Any) -> Shape:
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a tuple of sizes, the batch's first, not {value!r}")
    return tuple(whole(name, size) for size in value)


def input_shapes(given: Any) -> list[Shape]:
    """One shape, or a list with a shape for each input."""
    several = isinstance(given, tuple | list) and given and isinstance(given[0], tuple | list)
    return [shape_of("input_shape", shape) for shape in (given if several else [given])]


def make_window(kernel: Shape, stride: Shape, dilation: Shape, padding: Padding) -> Window:
    span = Window(kernel, stride, dilation, ()).span
    return Window(kernel, stride, dilation, _padding_pairs(padding, span, stride))


def _padding_pairs(padding: Padding, span: Shape, stride: Shape) -> tuple[tuple[int, int], ...]:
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


@functools.cache
def _constructor_arguments(kind: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(kind).parameters.values())


def settings(owner: Any) -> dict[str, Any]:
    """A constructor's arguments, read back from the attributes that have the same names."""
    found, attributes = {}, vars(owner)
    for argument in _constructor_arguments(owner.__class__):
        name, default = argument.name, argument.default
        value = attributes.get(name, default)
        if name == "bias" and isinstance(default, bool):
            value = bool(value) if isinstance(value, bool | None) else True
        if _is_plain(value):
            found[name] = dict(value) if isinstance(value, dict) else value
    return found


def describe(owner: Any) -> str:
    """The `settings` as they would be written in a call, without those that are defaults."""
    words: list[str] = []
    values = settings(owner)
    for argument in _constructor_arguments(owner.__class__):
        if (name := argument.name) not in values:
            continue
        value = values[name]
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


def check_assignment(layer: object, name: str, value: Any, declared: set[str]) -> None:
    """Refuse to set an attribute of a built-in layer, unless the layer would use the value."""
    kind = type(layer).__name__
    if name in ("device", "dtype"):
        raise AttributeError(f"to change the {name} of a {kind}, call its to({name}=...)")
    if name not in declared:
        raise unknown_attribute(layer, name, declared)
    if name not in vars(layer):  # the constructor is setting it
        return
    if name in FIXED:
        raise AttributeError(f"the {name} of a {kind} cannot be changed; make a new layer")
    if not isinstance(value, Buffer) and not (name == "bias" and value is None):
        raise TypeError(f"{name} of a {kind} must be a Parameter or a Buffer; set {name}.data")


def _is_plain(value: Any) -> bool:
    if value is None or isinstance(value, (int, float, str)):
        return True
    values = value.values() if isinstance(value, dict) else value
    return isinstance(value, (list, tuple, dict)) and all(map(_is_plain, values))
