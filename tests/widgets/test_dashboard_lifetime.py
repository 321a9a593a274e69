"""When a run pauses, and where its dashboard appears, in a real JupyterLab."""

import json
import os
from pathlib import Path

import pytest

pytest.importorskip("playwright", reason="needs playwright, from the test extra")

from dashboard_driver import IMPORTS, Dashboard, start
from lab_driver import expect, wait_until

pytestmark = pytest.mark.browser

LESSON = Path(__file__).parents[2] / "notebooks" / "01-watch-a-network-learn.ipynb"
MLP, ENDLESS = "dk.models.mlp(hidden=[16])", "epochs=1000, speed=20"


def rerun_with_a_typo(notebook):
    notebook.set_source(2, "run = dw.lvie(trainer)")
    expect(notebook.start_cell(2)).to_contain_text("AttributeError")
    notebook.finish(notebook.cell(2))


@pytest.mark.parametrize(
    "hide",
    [
        rerun_with_a_typo,
        lambda notebook: notebook.command("notebook:clear-all-cell-outputs"),
        lambda notebook: notebook.reload(save=False),
    ],
    ids=["typo", "Clear Outputs", "reload before saving"],
)
def test_a_run_that_nobody_has_open_pauses_and_can_be_shown_again(notebook, hide):
    notebook.save()
    start(notebook, ENDLESS, MLP).expect_state("training")
    hide(notebook)
    wait_until(lambda: notebook.value("run.state") == "paused", "the run to pause")
    board = Dashboard(notebook.run("run"))
    expect(board.cell.locator(".dk-notice")).to_contain_text("no page showed")
    step = board.step
    assert step == notebook.value("trainer.step")
    board.press("Resume")
    wait_until(lambda: board.step > step, "the run to go on")
    notebook.run("run.close()")


def test_interrupt_pauses_every_run_and_prints_no_traceback(notebook):
    first = start(notebook, ENDLESS, MLP)
    second = Dashboard(notebook.run(f"other = dw.live(dk.Trainer({MLP}, data), {ENDLESS})"))

    def interrupt(code):
        cell = notebook.start(f"print('started', flush=True)\n{code}")
        expect(cell.locator(".jp-OutputArea")).to_contain_text("started")
        if not code:
            notebook.finish(cell)
        notebook.command("kernelmenu:interrupt")
        return notebook.finish(cell).strip()

    for code in ("", "await run", "run.wait()", "import time; time.sleep(600)"):
        for board in (first, second):
            board.expect_state("training")
        text = interrupt(code)
        for board in (first, second):
            board.expect_state("paused")
            expect(board.cell.locator(".dk-notice")).to_contain_text("Interrupt")
        if "run" in code:
            assert text == f"Interrupted. The run is paused at step {first.step:,}."
        notebook.run("run.resume(); other.resume()")

    notebook.run("run.pause(); other.close()")  # Now the browser sends no messages at all.
    assert interrupt("await run").startswith("Interrupted.")


def test_close_after_a_reload_leaves_a_picture(notebook):
    board = start(notebook, "steps=3", MLP)
    board.expect_state("finished")
    notebook.reload()
    Dashboard(board.cell).press("Close")
    expect(board.cell.locator(".dk-dashboard")).to_have_count(0)
    picture = board.cell.locator(".jp-OutputArea img:visible")
    expect(picture).to_have_count(1)
    wait_until(lambda: picture.evaluate("picture => picture.naturalWidth") > 500, "the picture")


def test_a_buttons_callback_shows_a_dashboard(notebook):
    cell = notebook.run(
        f"{IMPORTS}import ipywidgets\n"
        "button, out, runs = ipywidgets.Button(description='Train'), ipywidgets.Output(), []\n"
        "@button.on_click\n"
        "@out.capture(clear_output=True)\n"
        "def train(_):\n"
        f"    runs.append(dw.live(dk.Trainer({MLP}, dk.datasets.mnist_sample()), {ENDLESS}))\n"
        "ipywidgets.VBox([button, out])"
    )
    for states in (["training"], ["closed", "training"]):
        cell.get_by_role("button", name="Train", exact=True).click()
        wait_until(lambda s=states: notebook.value("[run.state for run in runs]") == s, states)
    board = Dashboard(cell)
    board.press("Pause")
    board.expect_state("paused")
    board.press("Close")
    expect(cell.locator("img.dk-closed")).to_be_visible()


def test_the_dashboard_draws_before_the_kernel_has_heard_from_it(notebook):
    notebook.run(f"{IMPORTS}trainer = dk.Trainer({MLP}, dk.datasets.mnist_sample())")
    cell = notebook.start("run = dw.live(trainer, steps=5); import time; time.sleep(600)")
    try:
        board = Dashboard(cell)
        board.expect_state("finished")
        expect(board.card("activations")).to_be_visible()
    finally:
        notebook.command("kernelmenu:interrupt")
    assert "KeyboardInterrupt" in notebook.finish(cell)


@pytest.mark.slow
@pytest.mark.skipif(
    "DNNKIT_COLAB_PYTHON" not in os.environ,
    reason="set DNNKIT_COLAB_PYTHON to a Python that has ipykernel 6.17 and ipywidgets 7.7",
)
def test_the_first_lesson_draws_under_run_all_on_colabs_versions(lab):
    folder = lab.folder / ".data" / "kernels" / "colab"
    folder.mkdir(parents=True, exist_ok=True)
    argv = [os.environ["DNNKIT_COLAB_PYTHON"], "-m", "ipykernel", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": "Colab", "language": "python"}
    (folder / "kernel.json").write_text(json.dumps(spec))
    lab.start_afresh()
    lab.open(LESSON)
    lab.change_kernel("colab")
    assert lab.value("__import__('ipykernel').version_info[:2]") == (6, 17)
    lab.run_all()
    cells = lab.page.locator(".jp-Notebook .jp-CodeCell")
    board = Dashboard(cells.filter(has_text="run = dw.live"))
    expect(board.card("activations")).to_be_visible()
    step = board.step
    assert step < 256
    wait_until(lambda: board.step > step, "the next frame")
    for cell in cells.all():
        assert not lab.finish(cell)
    board.expect_state("finished")
    board.press("Step")
    expect(board.reading("step")).to_have_text("257")

    board.press("One more epoch")
    board.expect_state("training")
    waiting = lab.start("print('started', flush=True); await run")
    expect(waiting.locator(".jp-OutputArea")).to_contain_text("started")
    lab.command("kernelmenu:interrupt")
    assert lab.finish(waiting).startswith("Interrupted. The run is paused")
    lab.start_afresh()
