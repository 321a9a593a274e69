"""The base of every layer and every model."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np

from dnnkit import backend
from dnnkit.backend import Array, Shape, devices, dtypes, layouts, random
from dnnkit.nn.arguments import describe
from dnnkit.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from dnnkit._util.tables import Table

Held = TypeVar("Held")


class Form(NamedTuple):
    """What an array must be like."""

    shape: Shape
    dtype: np.dtype
    device: str

    @classmethod
    def of(cls, array: Array) -> "Form":
        return cls(array.shape, array.dtype, backend.device_of(array))

    def __str__(self) -> str:
        return f"{self.dtype.name} of shape {self.shape} on {self.device}"


class Layer:
    """A function with its derivative. A subclass needs only these two methods:

        forward(*inputs)   returns the output, and keeps in attributes what backward will need
        backward(dy)       sets each parameter's `grad`, and returns the gradient of the input
                           (a tuple of them, if there were several)

    Attributes that are `Parameter`s, `Buffer`s or layers are found by themselves, and so are those
    in an attribute that is a list or a dictionary.
    """

    training: bool = True
    device: str = "cpu"
    dtype: np.dtype = dtypes.FLOAT32
    layout: str = "NCHW"

    forward: Callable[..., Array]
    backward: Callable[..., Any]

    _saves: tuple[str, ...] = ()  # the attributes that forward leaves for backward
    _needs_dx = True  # a plan turns this off where nothing trainable lies before the layer
    _output: Form | None = None

    def __call__(self, *inputs: Array) -> Array:
        return self.forward(*inputs)

    # ---- What it holds

    def named_layers(self, prefix: str = "") -> Iterator[tuple[str, "Layer"]]:
        """This layer and all inside it, with names such as "layer1.0.conv1"."""
        yield prefix, self
        for name, child in self._children().items():
            yield from child.named_layers(dotted(prefix, name))

    def parameters(self) -> dict[str, Parameter]:
        return self._collect(Parameter)

    def state_dict(self) -> dict[str, np.ndarray]:
        """NumPy copies of all parameters and buffers, under PyTorch's names."""
        with backend.lock:
            return {name: state._saved() for name, state in self._collect(Buffer).items()}

    def gradients(self) -> dict[str, np.ndarray]:
        """NumPy copies of the gradients of all parameters that are not frozen."""
        with backend.lock:
            trained = {name: p for name, p in self.parameters().items() if not p.frozen}
            return {name: np.array(backend.to_numpy(p.grad)) for name, p in trained.items()}

    def load_state_dict(self, state_dict: Mapping[str, Array], strict: bool = True) -> None:
        """Copy arrays in by name. If any does not fit, nothing is changed."""
        own = self._collect(Buffer)
        arrays = {name: backend.to_numpy(state_dict[name]) for name in own if name in state_dict}
        faults = [
            f"{name} has shape {array.shape}, not {own[name].shape}"
            for name, array in arrays.items()
            if array.shape != own[name].shape
        ]
        if strict:
            faults += [f"{name} is missing" for name in own if name not in arrays]
            faults += [f"{name} is not expected" for name in state_dict if name not in own]
        if faults:
            shown = faults if len(faults) <= 5 else [*faults[:5], f"and {len(faults) - 5} more"]
            raise ValueError(f"the arrays do not fit {self._title()}: {'; '.join(shown)}")
        arrays = {name: array.astype(own[name].data.dtype) for name, array in arrays.items()}
        with backend.lock:
            for name, array in arrays.items():
                own[name].data = array

    # ---- How it runs

    def train(self, mode: bool = True) -> Self:
        for _, layer in self.named_layers():
            layer.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def freeze(self, frozen: bool = True) -> Self:
        """Stop training this layer's parameters, and computing their gradients."""
        for parameter in self.parameters().values():
            parameter.frozen = frozen
        return self

    def to(self, device: str | None = None, dtype: Any = None, layout: str | None = None) -> Self:
        """Move the layer, in place. With a half `dtype`, its parameters stay in float32."""
        changes = {
            name: resolve(value)
            for name, resolve, value in (
                ("device", devices.resolve, device),
                ("dtype", dtypes.resolve, dtype),
                ("layout", layouts.resolve, layout),
            )
            if value is not None
        }
        with backend.lock:
            for _, layer in self.named_layers():
                vars(layer).update(changes)
                for state in layer._held(Buffer).values():
                    state._move(layer.device, backend.accumulator(layer.dtype))
        return self

    # ---- What it costs

    def output_shape(self, *input_shapes: Shape) -> Shape:
        """The shape that `forward` gives. Unless a subclass says, it is found by trying a copy."""
        trial = self._replica()
        inputs = [backend.zeros(shape, self.dtype, self.device) for shape in input_shapes]
        with random.stream(0), np.errstate(all="ignore"):
            return tuple(trial.forward(*inputs).shape)

    def flops(self, *input_shapes: Shape) -> int:
        """The arithmetic of one forward pass. Unless a subclass says, one operation an output."""
        return math.prod(self.output_shape(*input_shapes))

    def bytes_moved(self, *input_shapes: Shape) -> int:
        """The least traffic of one forward pass: inputs and parameters read, the output written."""
        shapes = (*input_shapes, self.output_shape(*input_shapes))
        weights = sum(p.data.nbytes for p in self.parameters().values())
        return sum(map(math.prod, shapes)) * self.dtype.itemsize + weights

    def summary(self, *input_shapes: Shape) -> "Table":
        """A table of each layer's output shape, parameters, operations and memory traffic."""
        from dnnkit.nn.summary import summarise  # which itself builds on this module

        return summarise(self, input_shapes)

    def __repr__(self) -> str:
        if not (children := self._children()):
            return self._title()
        lines = (f"{name}: {child!r}".replace("\n", "\n  ") for name, child in children.items())
        return "\n  ".join([f"{type(self).__name__}(", *lines]) + "\n)"

    # ---- For the library's own layers

    def _title(self) -> str:
        """The call that would make this layer, leaving out the defaults."""
        return f"{type(self).__name__}({'' if self._children() else describe(self)})"

    def _check(self, *inputs: Array) -> None:
        """Refuse inputs that do not fit, and note what the gradient will have to be like."""
        for x in inputs:
            check_floats(self._title, x)
        shape = self._shape_for(*(x.shape for x in inputs))
        # A layer with parameters takes only its own format. The others follow their input.
        owns_state = any(isinstance(value, Buffer) for value in vars(self).values())
        dtype, device = (self.dtype, self.device) if owns_state else Form.of(inputs[0])[1:]
        for x in inputs:
            if (x.dtype, backend.device_of(x)) != (dtype, device):
                raise TypeError(
                    f"{self._title()} expected {dtype.name} on {device}, but got {Form.of(x)}; "
                    "convert the input, or move the layer with .to(device, dtype)"
                )
        self._output = Form(shape, dtype, device)

    def _shape_for(self, *shapes: Shape) -> Shape:
        """The library's own shape rule, whatever a subclass may have put in front of it."""
        return _library_class(type(self)).output_shape(self, *shapes)

    def _check_gradient(self, dy: Array) -> None:
        if (expected := self._output) is None:
            if type(self).forward is _library_class(type(self)).forward:
                raise RuntimeError(f"{self._title()}: backward was called before forward")
            return  # a subclass's own forward has left nothing to check against
        came = Form.of(dy) if hasattr(dy, "strides") else type(dy).__name__
        if came != expected:
            message = f"{self._title()} expected a gradient like its output, {expected}; got {came}"
            wrong_shape = isinstance(came, Form) and came.shape != expected.shape
            raise ValueError(message) if wrong_shape else TypeError(message)

    def _store(self, result: Array, like: Array) -> Array:
        """A result in this layer's layout, rounded to the format of the array it came from."""
        return backend.convert(result, like.dtype, self.layout)

    def _only(self, shapes: tuple[Shape, ...]) -> Shape:
        if len(shapes) != 1:
            raise ValueError(f"{self._title()} expected one input, but got {len(shapes)}")
        return tuple(shapes[0])

    def _mismatch(self, shape: Shape, expected: str) -> ValueError:
        return ValueError(f"{self._title()} expected {expected}, but got shape {tuple(shape)}")

    def _children(self) -> dict[str, "Layer"]:
        return self._held(Layer)

    def _held(self, kind: type[Held]) -> dict[str, Held]:
        """This layer's own attributes of one kind."""
        found = {}
        for name, value in vars(self).items():
            if isinstance(value, kind):
                found[name] = value
            elif isinstance(value, (list, tuple, dict)):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    if isinstance(item, kind):
                        found[f"{name}.{key}"] = item
        return found

    def _collect(self, kind: type[Held]) -> dict[str, Held]:
        """Those of this layer and of all inside it."""
        return {
            dotted(path, name): value
            for path, layer in self.named_layers()
            for name, value in layer._held(kind).items()
        }

    def _forget(self) -> None:
        """Let go of what the last forward pass saved."""
        for _, layer in self.named_layers():
            for name in (*layer._saves, "_output"):
                vars(layer).pop(name, None)

    def _replica(self) -> Self:
        """A copy that shares the parameters' values, and owns everything else."""
        shared: dict[int, Any] = {id(p.data): p.data for p in self.parameters().values()}
        for _, layer in self.named_layers():
            saved = (vars(layer).get(name) for name in layer._saves)
            shared |= {id(array): array for array in saved if hasattr(array, "strides")}
        with backend.lock:
            replica = copy.deepcopy(self, shared)
        replica._forget()
        return replica


def check_floats(title: Callable[[], str], x: Array) -> None:
    is_array = hasattr(x, "strides")
    if not is_array or x.dtype not in dtypes.FLOATS:
        came = f"an array of {x.dtype}" if is_array else f"a {type(x).__name__}"
        raise TypeError(f"{title()} expected a NumPy or CuPy array of floats, but got {came}")


def dotted(*names: str) -> str:
    return ".".join(filter(None, names))


def is_built_in(kind: type) -> bool:
    """Whether a class is the library's own. The faulty layers of the lessons are not."""
    return kind.__module__.startswith(("dnnkit.nn.", "dnnkit.plan."))


def _library_class(kind: type) -> type[Layer]:
    return next(filter(is_built_in, kind.__mro__))
