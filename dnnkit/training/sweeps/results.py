"""The results of a sweep: one trial for each run, shown as a table and as a plot."""

import base64
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from dnnkit import nn
from dnnkit._util.tables import ShownAsTable, Table
from dnnkit.training.history import History

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Trial:
    """One run. `loss` and `accuracy` are on the test images, and NaN if there is an `error`."""

    settings: dict[str, Any]  # its point in the grid
    history: History = field(default_factory=History, repr=False)
    loss: float = math.nan
    accuracy: float = math.nan
    seconds: float = math.nan
    weights: dict[str, np.ndarray] | None = field(default=None, repr=False)
    error: str | None = None


class Sweep(ShownAsTable):
    """The trials, in the grid's order."""

    def __init__(self, trials: list[Trial]) -> None:
        self.trials = trials

    def __iter__(self) -> Iterator[Trial]:
        return iter(self.trials)

    @property
    def best(self) -> Trial:
        """The finished trial with the highest accuracy, and then with the lowest loss."""
        if not (finished := [trial for trial in self if not trial.error]):
            raise ValueError(f"no run finished: {self.trials[0].error}")
        return min(finished, key=lambda trial: (-np.nan_to_num(trial.accuracy), trial.loss))

    def plot(self) -> "Figure":
        """Return a figure with the training loss and the test results of every run."""
        from matplotlib import ticker
        from matplotlib.figure import Figure

        figure = Figure((10, 3.4), dpi=110, layout="constrained")
        training, test = figure.subplots(1, 2, sharex=True)
        classifies = any(np.isfinite(trial.history.accuracy).any() for trial in self)
        for number, trial in enumerate(self):
            label = ", ".join(f"{name}={_name(value)}" for name, value in trial.settings.items())
            label = (label or "the run").replace("$", r"\$") + " (failed)" * bool(trial.error)
            style = {"color": f"C{number % 10}", "linestyle": ("-", "--", ":")[number // 10 % 3]}
            training.plot(*_smoothed(trial.history.loss), label=label, **style)
            scores = trial.history.evaluations
            values = [score.accuracy if classifies else score.loss for score in scores]
            test.plot([score.step for score in scores], values, marker="o", markersize=4, **style)

        training.set(title="Training loss", yscale="log")
        if starts := [trial.history.loss[0] for trial in self if len(trial.history)]:
            # Limit the axis, so that a run that diverges does not make the others look flat.
            lowest, ceiling = training.dataLim.ymin, 4 * max(starts)
            if 0 < lowest < ceiling < training.dataLim.ymax:
                training.set_ylim(0.8 * lowest, ceiling)
        training.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        training.yaxis.set(major_formatter="{x:g}", minor_formatter=ticker.NullFormatter())
        test.set_title("Test accuracy" if classifies else "Test loss")
        if classifies:
            test.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        for axes in (training, test):
            axes.set_xlabel("step")
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
        columns = math.ceil(len(self.trials) / 16)
        figure.legend(loc="outside right upper", frameon=False, fontsize="small", ncols=columns)
        return figure

    def _table(self) -> Table:
        def row(trial: Trial) -> list[str]:
            figures = ((trial.loss, ".4f"), (trial.accuracy, ".2%"), (trial.seconds, ".1f"))
            return [
                *map(_name, trial.settings.values()),
                *("" if math.isnan(value) else format(value, form) for value, form in figures),
                trial.error or ("best" if trial is self.best else ""),
            ]

        results = ("test loss", "test accuracy", "seconds")
        header = (*self.trials[0].settings, *results, "")
        finished = sum(not trial.error for trial in self)
        title = f"{finished} of {len(self.trials)} runs finished"
        return Table(title, header, map(row, self), right=results)

    def _repr_html_(self) -> str:
        picture = io.BytesIO()
        self.plot().savefig(picture, format="png")
        source = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
        image = f'<img src="{source}" alt="The curves of all runs" style="max-width: 100%">'
        return image + super()._repr_html_()


def _name(value: object) -> str:
    if isinstance(value, nn.Layer):
        return type(value).__name__
    if isinstance(value, float):
        return f"{value:.4g}"
    return getattr(value, "__name__", None) or getattr(value, "name", None) or str(value)


def _smoothed(losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return steps and losses, averaged over at most 50 intervals."""
    starts = np.arange(0, len(losses), max(1, math.ceil(len(losses) / 50)))
    lengths = np.diff(starts, append=len(losses))
    return starts + (lengths + 1) / 2, np.add.reduceat(losses, starts) / lengths
