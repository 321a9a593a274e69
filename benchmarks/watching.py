"""What the dashboard costs: frames a second, training speed, the controls' delay, and memory.

    python benchmarks/watching.py                    LeNet, in JupyterLab in Chromium
    python benchmarks/watching.py --soak 600         memory, over ten minutes and 30 re-runs
    python benchmarks/watching.py --model resnet9 --device cuda --no-browser

Without a browser, frames are made and serialised as usual, and count as drawn at once. The targets
are 10 frames a second, 90% of the speed of `Trainer.fit`, and controls that answer within 100 ms.
A shared machine's speed drifts, so the run takes short turns with an unwatched twin, and each
figure is the median of its turns.
"""

import argparse
import gc
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import dnnkit as dk
import dnnkit_widgets as dw
from dnnkit.training.history import COLUMNS
from dnnkit_widgets import jupyter
from dnnkit_widgets.dashboard import tabs

HERE = Path(__file__).resolve().parent
FOR_EVER = 10**9
UNWATCHED_TURN, WATCHED_TURN = 1.0, 3.0  # seconds; the slowest probes come every three

# From a click on the main button until the page shows the new state, in milliseconds.
TIME_A_CLICK = """(button) => new Promise((resolve) => {
    const began = performance.now();
    new MutationObserver((_, observer) => {
        observer.disconnect();
        resolve(performance.now() - began);
    }).observe(document.querySelector(".dk-state"), { childList: true });
    button.click();
})"""


def make_trainer(model: str, device: str) -> dk.Trainer:
    dk.seed(0)
    if model == "lenet":
        optimizer = dk.optim.SGD(lr=0.01, momentum=0.9)
        return dk.Trainer(dk.models.lenet(), dk.datasets.mnist_sample(), optimizer, device=device)
    rng = np.random.default_rng(0)  # Speed does not depend on what the images show.
    splits = (
        dk.datasets.Split(rng.integers(0, 256, (n, 3, 32, 32), np.uint8), rng.integers(0, 10, n))
        for n in (50_000, 10_000)
    )
    data = dk.datasets.Dataset("noise", *splits, tuple("0123456789"))
    return dk.Trainer(
        dk.models.resnet9(), data, batch_size=512, device=device, precision="bfloat16"
    )


def unwatched_speed(trainer: dk.Trainer) -> float:
    """Steps a second, with a test after each epoch as in a live run."""
    first, began = trainer.step, time.perf_counter()
    while time.perf_counter() < began + UNWATCHED_TURN:
        trainer.fit(epochs=1, progress=False)
    return (trainer.step - first) / (time.perf_counter() - began)


class Meter:
    """Counts a run's frames on their way out."""

    def __init__(self, run: dw.Run, browser: bool) -> None:
        self.run, self.view, self._browser = run, run._output.view, browser
        self._panel = None
        self.start()
        self.view.observe(lambda change: self.count(change.new), "_shown")

    def count(self, shown: dict[str, Any]) -> None:
        assert not shown["error"] and not self.run._selection.probe_error, shown["error"]
        self.frames += 1
        self.probes += self.view._panel is not self._panel
        self._panel = self.view._panel
        self.largest = max(self.largest, len(shown["frame"]) + sum(map(len, shown["buffers"])))
        if not self._browser:
            self.view.on_message({"kind": "drawn", "number": shown["number"]})

    def start(self) -> None:
        self.frames = self.probes = self.largest = 0
        self.first, self.began = self.run.trainer.step, time.perf_counter()

    def read(self) -> tuple[float, float, float, int]:
        """Frames, probes of the network, and steps a second; and a frame's bytes."""
        assert self.run.state == "training", self.run._loop.error
        counts = (self.frames, self.probes, self.run.trainer.step - self.first)
        return *(count / (time.perf_counter() - self.began) for count in counts), self.largest

    def time_a_command(self) -> float:
        began = time.perf_counter()
        self.run._call(lambda: self.view.receive("speed", {"speed": None}))
        return 1e3 * (time.perf_counter() - began)


def pad_history(run: dw.Run) -> None:
    rows = np.random.default_rng(0).random((10**6, len(COLUMNS)))
    run._call(lambda: run.trainer.history.append(rows))


def take_turns(evaluate: Callable[[str], Any]) -> tuple[float, float, float, int]:
    """As `Meter.read`, but with the speed as a share of the twin's."""
    evaluate("run.pause()")
    time.sleep(0.2)  # for the last frame to be drawn
    baseline = evaluate("watching.unwatched_speed(twin)")
    evaluate("run.resume()")
    time.sleep(0.2)
    evaluate("meter.start()")
    time.sleep(WATCHED_TURN)
    frames, probes, steps, size = evaluate("meter.read()")
    return frames, probes, steps / baseline, size


def measure(evaluate: Callable[[str], Any], delay: Callable[[], float], turns: int) -> None:
    """`evaluate` runs an expression where `run`, `meter` and `twin` are."""
    evaluate("watching.unwatched_speed(twin)")  # which builds its plans
    print("| Tab | Frames/s | Probes/s | Speed kept | Frame | Controls, median | slowest |")
    print("|---|---|---|---|---|---|---|")
    for tab in (*tabs.TABS, "Overview, after a million steps"):
        if "million" in tab:
            evaluate("watching.pad_history(run)")
        evaluate(f"run._call(lambda: run._selection.select(tab={tab.split(',')[0]!r}))")
        evaluate("run._call(lambda: None)")  # by now the first probe has compiled its kernels
        time.sleep(2)
        frames, probes, kept, size = np.median([take_turns(evaluate) for _ in range(turns)], axis=0)
        delays = [delay() for _ in range(10)]
        print(
            f"| {tab} | {frames:.1f} | {probes:.1f} | {kept:.0%} | {size / 1e3:.0f} kB "
            f"| {statistics.median(delays):.0f} ms | {max(delays):.0f} ms |",
            flush=True,
        )


def without_browser(options: argparse.Namespace) -> None:
    trainer, twin = (make_trainer(options.model, options.device) for _ in range(2))
    jupyter.is_attended = lambda: True
    sys.modules["dnnkit_widgets.drawing.display"].display = lambda *_, **__: Nowhere()
    run = dw.live(trainer, steps=FOR_EVER)
    meter = Meter(run, browser=False)
    names = {"run": run, "meter": meter, "twin": twin, "watching": sys.modules[__name__]}
    measure(lambda code: eval(code, names), meter.time_a_command, options.turns)
    run.close()


class Nowhere:
    def update(self, *_: Any, **__: Any) -> None:
        """Stands for a notebook's output."""


def in_browser(options: argparse.Namespace) -> None:
    sys.path.insert(0, str(HERE.parent / "tests" / "widgets"))
    from dashboard_driver import IMPORTS, Dashboard
    from lab_driver import open_lab

    with tempfile.TemporaryDirectory() as folder, open_lab(folder) as lab:
        lab.open()
        make = f"trainer = watching.make_trainer({options.model!r}, {options.device!r})"
        lab.run(f"{IMPORTS}import sys; sys.path.append({str(HERE)!r}); import watching\n{make}")
        if options.soak:
            soak(lab, Dashboard, f"{make}\nrun = dw.live(trainer, steps={FOR_EVER})", options.soak)
            return
        lab.run(f"twin = watching.make_trainer({options.model!r}, {options.device!r})")
        cell = lab.run(
            f"run = dw.live(trainer, steps={FOR_EVER}); meter = watching.Meter(run, True)"
        )
        button = Dashboard(cell).cell.locator(".dk-controls .dk-primary")

        def delay() -> float:
            """Pause and Resume take turns."""
            time.sleep(0.2)
            return button.evaluate(TIME_A_CLICK)

        measure(lab.value, delay, options.turns)


def kernel_memory() -> int:
    import psutil

    gc.collect()
    return psutil.Process().memory_info().rss


def soak(lab: Any, driver: Any, code: str, seconds: float) -> None:
    tools = lab.page.context.new_cdp_session(lab.page)

    def row(moment: str) -> None:
        tools.send("HeapProfiler.collectGarbage")
        heap = tools.send("Runtime.getHeapUsage")["usedSize"]
        nodes = tools.send("Memory.getDOMCounters")["nodes"]
        memory = lab.value("watching.kernel_memory()")
        print(f"| {moment} | {memory / 1e6:.0f} MB | {heap / 1e6:.1f} MB | {nodes:,} |", flush=True)

    print("| Moment | Kernel | Browser's heap | Nodes in the page |\n|---|---|---|---|")
    board, parts = driver(lab.run(code)), 5
    for part in range(1, parts + 1):
        for tab in tabs.TABS:
            board.open(tab)
            time.sleep(seconds / parts / len(tabs.TABS))
        row(f"after {seconds * part / parts:.0f} s")
    for count in range(1, 31):
        old = lab.value("run._output.view.model_id")
        cell = lab.start_cell(2)
        while lab.value("run._output.view.model_id") in (old, None):
            time.sleep(0.1)
        driver(cell)
        if count in (1, 10, 20, 30):
            row(f"re-run {count}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=("lenet", "resnet9"), default="lenet")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--turns", type=int, default=9, help="for each tab")
    parser.add_argument("--soak", type=float, metavar="SECONDS", help="measure memory instead")
    parser.add_argument("--no-browser", action="store_true")
    options = parser.parse_args()
    (without_browser if options.no_browser else in_browser)(options)


if __name__ == "__main__":
    main()
