"""When a live run pauses, saves and ends. The browser is played by the tests."""

import _thread
import asyncio
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal

import dnnkit as dk
import dnnkit_widgets as dw
from dnnkit_widgets import jupyter

ENDLESS = 10**9


def make_trainer(**options):
    dk.seed(0)
    data = dk.datasets.mnist_sample()
    return dk.Trainer(dk.models.mlp(hidden=[4]), data, device="cpu", deterministic=True, **options)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def saved_step(path):
    trainer = make_trainer()
    trainer.restore(path)
    return trainer.step


class Page:
    """Sends what kernel-link.js sends, but confirms no frames."""

    def __init__(self, run, name="first"):
        self.view, self.name = run._output.view, name

    def post(self, kind, **more):
        self.view.on_message({"kind": kind, "page": self.name, **more})

    def command(self, command, **options):
        self.post("command", number=1, command=command, options=options)

    @property
    def status(self):
        return json.loads(self.view._shown["frame"])["status"]


@pytest.fixture
def attended(monkeypatch):
    """Start runs as if a person watched. `attended.wait(seconds)` moves the pages' clock on."""
    runs, shown, clock = [], [], SimpleNamespace(monotonic=lambda: now)
    now, handle = 0.0, SimpleNamespace(update=lambda *_, **__: None)
    monkeypatch.setattr(jupyter, "is_attended", lambda: True)
    monkeypatch.setattr("dnnkit_widgets.dashboard.pages.time", clock)
    monkeypatch.setattr("dnnkit_widgets.drawing.stills.to_png", lambda figure: "png")
    monkeypatch.setattr(
        "dnnkit_widgets.drawing.display.display", lambda data, **_: shown.append(data) or handle
    )

    def live(trainer=None, **options):
        runs.append(dw.live(trainer or make_trainer(), tab="Rewind", speed=100, **options))
        return runs[-1]

    def wait(seconds):
        nonlocal now
        for run in runs:  # Each call returns after the commands before it, and one check of pages.
            run._call(run._output.view.update)
        now += seconds
        for run in runs:
            run._call(run._output.view.update)

    yield SimpleNamespace(live=live, wait=wait, shown=shown)
    for run in runs:
        run.close()


def test_a_run_goes_on_while_any_page_shows_it(attended):
    run = attended.live(steps=ENDLESS)
    first, second = Page(run), Page(run, "second")
    first.post("opened", hidden=False)
    second.post("opened", hidden=True)
    first.post("closed")
    wait_until(lambda: first.view.is_behind)
    attended.wait(3600)
    assert run.state == "training"  # in a background tab
    second.post("closed")
    attended.wait(3)
    assert run.state == "paused"


@pytest.mark.parametrize("opens", [True, False])
def test_a_page_that_stays_silent_counts_as_gone_unless_a_cell_is_running(attended, opens):
    run = attended.live(steps=ENDLESS)
    page = Page(run)
    if opens:
        page.post("opened", hidden=False)
    attended.wait(0)
    wait_until(lambda: page.view.is_behind)
    jupyter.cell_is_running().set()
    try:
        attended.wait(3600)
        assert run.state == "training"
    finally:
        jupyter.cell_is_running().clear()
    attended.wait(16)
    assert run.state == "paused" and "no page showed" in page.status["notice"]


def test_waiting_for_an_unseen_run_shows_it_and_lets_it_finish(attended):
    run = attended.live(steps=40)
    Page(run).post("closed")
    attended.wait(3)
    assert run.state == "paused" and len(attended.shown) == 2  # the widget and its picture
    run.wait(timeout=60)
    assert (run.trainer.step, len(attended.shown)) == (40, 4)


def test_repeated_and_late_commands_ask_for_the_same_state(attended):
    run = attended.live(steps=2)
    page = Page(run)
    run.wait()
    page.command("pause")
    page.command("train", until=2)  # a late Resume
    attended.wait(0)
    assert (run.state, run.trainer.step) == ("finished", 2)
    for _ in range(2):  # One more epoch, clicked twice
        page.command("train", until=34)
        attended.wait(0)
        run.wait()
    assert (run.state, run.trainer.step) == ("finished", 34)


def test_a_run_saves_whenever_it_stops(tmp_path):
    trainer, path = make_trainer(), tmp_path / "run.safetensors"
    trainer.autosave(path, seconds=3600)
    dw.live(trainer, steps=7).wait()
    assert saved_step(path) == 7
    run = dw.live(trainer, steps=ENDLESS)
    for stop in (run.pause, lambda: interrupt(run), run.close):
        run.resume()
        wait_until(lambda: trainer.step > saved_step(path))
        stop()
        assert saved_step(path) == trainer.step


def interrupt(run):
    """Interrupt `run.wait()` as Windows does: without a signal that would end a lock's wait."""

    def when_waiting():
        wait_until(lambda: run._loop.waiters)
        time.sleep(0.2)
        _thread.interrupt_main()

    threading.Thread(target=when_waiting).start()
    with pytest.raises(KeyboardInterrupt):
        run.wait()
    assert run.state == "paused"


def test_rewinding_or_failing_does_not_replace_the_checkpoint(tmp_path):
    trainer, path = make_trainer(), tmp_path / "run.safetensors"
    trainer.autosave(path, seconds=3600)
    run = dw.live(trainer, steps=12)
    run.wait()
    run.rewind(5)
    assert saved_step(path) == 12
    run.fork(lr=1e30)
    with pytest.raises(FloatingPointError):
        run.wait()
    run.close()
    assert saved_step(path) == 12


@pytest.mark.filterwarnings("ignore:.*autosave")
@pytest.mark.parametrize("seconds", [0, 3600])
def test_a_failed_save_is_shown_and_costs_nothing_else(attended, tmp_path, seconds):
    trainer, twin, folder = make_trainer(), make_trainer(), tmp_path / "runs"
    folder.mkdir()
    trainer.autosave(folder / "run.safetensors", seconds=seconds)
    shutil.rmtree(folder)
    run = attended.live(trainer, steps=6)
    run.wait()
    assert run.state == "finished" and "Autosave failed" in Page(run).status["error"]
    assert_array_equal(trainer.history.loss, twin.fit(steps=6, progress=False).loss)

    folder.mkdir()
    run.step()
    assert Page(run).status["error"] == "" and saved_step(folder / "run.safetensors") == 7


def test_timeouts_of_waiting_stay_timeouts():
    run = dw.live(make_trainer(), steps=ENDLESS)
    with pytest.raises(TimeoutError):
        run.wait(timeout=0.01)
    assert run.state == "training"
    # After a browser test, Playwright's event loop is still running in this thread.
    with ThreadPoolExecutor(1) as thread, pytest.raises(TimeoutError):
        thread.submit(asyncio.run, asyncio.wait_for(run, 0.05)).result()
    run.close()


@pytest.mark.parametrize(
    "schedule",
    [dk.optim.CosineDecay(0.25), lambda epoch: 1 - 4 * epoch, lambda epoch: [0.5][int(4 * epoch)]],
    ids=["zero", "negative", "undefined"],
)
def test_more_steps_leave_out_an_ended_schedule_and_reset_brings_it_back(attended, schedule):
    trainer = make_trainer(schedule=schedule)
    run = attended.live(trainer, steps=8)
    run.wait()
    status = Page(run).status
    assert status["state"] == "finished" and "The schedule has ended" in status["notice"]
    scheduled = trainer.history.lr.tolist()
    run.resume()
    run.wait()
    assert trainer.history.lr.tolist() == scheduled + [0.05] * 32
    assert [(event.step, event.text) for event in trainer.history.events] == [(8, "no schedule")]
    run.reset()
    run.resume()
    run.wait()
    assert trainer.history.lr.tolist() == scheduled + [0.05] * 32


@pytest.mark.parametrize(
    "name_cell", [lambda n: {"cellId": n}, lambda n: {"colab": {"cell_id": n}}]
)
def test_running_an_edited_cell_closes_its_old_run_and_no_other(monkeypatch, name_cell):
    def run_cell(cell, code):
        header = {"msg_id": cell + code, "msg_type": "execute_request"}
        request = {"header": header, "metadata": name_cell(cell), "content": {"code": code}}
        monkeypatch.setattr(jupyter, "_request", lambda: request)
        return dw.live(make_trainer(), paused=True)

    runs = [run_cell("a", "code"), run_cell("b", "code"), run_cell("a", "edited code")]
    assert [run.state for run in runs] == ["closed", "paused", "paused"]
