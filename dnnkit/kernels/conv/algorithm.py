"""An algorithm says why it cannot run a problem, says what memory it needs, and runs."""

import bisect
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path

from dnnkit import backend
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array, layouts
from dnnkit.kernels import workspace
from dnnkit.kernels.conv.problem import DIRECTIONS, ConvProblem
from dnnkit.kernels.workspace import Scratch


class Algorithm:
    """One way to convolve. Each direction writes its result into its last array.

    A *setting* is an integer of the algorithm's own, such as a chunk or tile size. Find tries each.
    """

    name: str
    directions: tuple[str, ...] = DIRECTIONS
    deterministic = True  # the same inputs always give the same bits
    capturable = True  # it may run inside a CUDA graph
    tensor_cores = False  # it uses them for half formats
    kernel_files: tuple[str, ...] = ()

    forward: Callable[..., None]  # (problem, setting, x, w, y)
    backward_data: Callable[..., None]  # (problem, setting, dy, w, dx)
    backward_weights: Callable[..., None]  # (problem, setting, x, dy, dw)

    def refuses(self, problem: ConvProblem) -> str | None:
        """Why this algorithm cannot run the problem, in plain words; None if it can."""
        return None

    def settings(self, problem: ConvProblem) -> list[int]:
        """The settings worth trying, the safest first."""
        return [0]

    def scratch(self, problem: ConvProblem, setting: int) -> list[Scratch]:
        """The arrays it borrows from the workspace."""
        return []

    def weight_layout(self, problem: ConvProblem) -> str:
        """How it wants its weights to lie. A layer converts them once, for both passes."""
        return "NCHW"

    def workspace(self, problem: ConvProblem, setting: int) -> int:
        """The bytes it needs beyond its operands and its result."""
        return sum(scratch.nbytes for scratch in self.scratch(problem, setting))

    def flops(self, problem: ConvProblem) -> float:
        """The operations in its main product, which may be fewer than the definition's."""
        return problem.flops

    def run(
        self, problem: ConvProblem, setting: int, a: Array, b: Array, out: Array | None = None
    ) -> Array:
        """Run the problem's direction on operands of any strides."""
        a, b = self.prepared(problem, a, b)
        out = problem.empty_result() if out is None else out
        with backend.lock:  # there is only one workspace
            getattr(self, problem.direction)(problem, setting, a, b, out)
        return out

    def prepared(self, problem: ConvProblem, a: Array, b: Array) -> tuple[Array, Array]:
        """The operands in the format and the layouts that the three directions expect."""
        weights = problem.direction != "backward_weights"
        a = backend.convert(a, problem.dtype, problem.layout)
        layout = self.weight_layout(problem) if weights else problem.layout
        return a, backend.convert(b, problem.dtype, layout)

    def source(self) -> dict[str, str]:
        """The text that implements it, by file name."""
        module = Path(inspect.getfile(type(self)))
        files = [*map(module.with_name, self.kernel_files), module]
        return {file.name: file.read_text(encoding="utf-8") for file in files}


class Chunked(Algorithm):
    """An algorithm that works through the batch a few images at a time: that is its setting.

    Small chunks fit a workspace limit, and on a CPU they also stay in the cache.
    """

    def settings(self, problem: ConvProblem) -> list[int]:
        batch = problem.input_shape[0]

        def images_within(nbytes: int) -> int:
            sizes = range(1, batch + 1)
            most = bisect.bisect(sizes, nbytes, key=lambda n: self.workspace(problem, n)) or 1
            return ceil_div(batch, ceil_div(batch, most))  # even chunks

        largest = images_within(problem.workspace_limit)
        if problem.device == "cuda":
            return [largest]
        cached = max(images_within(4 * 2**20), 16)  # NumPy is slow on runs shorter than this
        return [largest] if cached >= largest else [cached, largest]

    def chunks(self, problem: ConvProblem, images: int) -> Iterator[tuple[slice, list[Array]]]:
        """Each slice of the batch, with scratch arrays of its size."""
        batch = problem.input_shape[0]
        for start in range(0, batch, images):
            count = min(images, batch - start)
            yield (
                slice(start, start + count),
                workspace.borrow(problem.device, self.scratch(problem, count)),
            )


def matrix_layout(problem: ConvProblem) -> str:
    """The layout nearest to the problem's in which a batch is one channels × positions matrix."""
    return "CNHW" if problem.layout == "NCHW" else problem.layout


def as_matrices(problem: ConvProblem, images: Array) -> Array:
    """View (N, C, *size) in `matrix_layout` as a matrix a group: (G, C / G, positions)."""
    positions = [a for a in layouts.axis_order(problem.layout, images.ndim) if a != 1]
    channels = images.shape[1] // problem.groups
    return images.transpose(1, *positions).reshape(problem.groups, channels, -1)


def needs_2d_on_gpu(problem: ConvProblem) -> str | None:
    """The refusal that all CUDA algorithms share."""
    if problem.device != "cuda":
        return "needs an NVIDIA GPU"
    if len(problem.kernel_size) != 2:
        return f"needs two spatial axes; this has {len(problem.kernel_size)}"
    return None
