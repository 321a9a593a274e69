"""The dashboard in a real JupyterLab. What it displays is compared with the library's numbers."""

import base64
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("playwright", reason="needs playwright, from the test extra")

import nbformat
from dashboard_driver import IMPORTS, Dashboard, start
from lab_driver import drag, expect, pixels, read_chart, to_number, wait_until

from dnnkit_widgets.dashboard.tabs import TABS

pytestmark = pytest.mark.browser

LESSON = Path(__file__).parents[2] / "notebooks" / "01-watch-a-network-learn.ipynb"


def stills(notebook):
    outputs = [output for cell in notebook.save().cells for output in cell.get("outputs", [])]
    return [output.data for output in outputs if "image/png" in output.get("data", {})]


def last_number(tooltip):
    return to_number(tooltip.split()[-1])


def test_the_first_lesson_under_run_all(lab):
    lab.open(LESSON)
    lab.errors.clear()
    cells = nbformat.read(LESSON, 4).cells
    code = [index for index, cell in enumerate(cells) if cell.cell_type == "code"]
    live = next(index for index in code if "dw.live" in cells[index].source)
    lab.run_all()
    cell = lab.cell(live)

    board = Dashboard(cell)
    board.press("Pause")
    board.expect_state("paused")
    canvas, step = board.card("activations").locator("canvas"), board.step
    read_chart(board.card("activations"), "Escape")
    first = pixels(canvas)
    drag(board.slider("learning rate"), 0.2, 0.5)
    expect(board.rate_box).to_have_value("0.01")
    board.set_rate(0.03)
    board.press("Step")
    expect(board.reading("step")).to_have_text(str(step + 1))
    expect(board.rate_box).to_have_value("0.03")
    wait_until(lambda: not np.array_equal(pixels(canvas), first), "the canvas to change")
    drag(board.slider("speed"), 0.5, 1)
    expect(board.slider("speed")).to_have_attribute("aria-valuetext", "full")
    board.press("Resume")
    for index in code:
        assert not lab.finish(lab.cell(index))
    board.expect_state("finished")
    assert lab.value("trainer.history.lr.tolist()") == [0.02] * step + [0.03] * (256 - step)
    assert lab.value("[(e.step, e.text) for e in trainer.history.events]") == [(step, "rate 0.03")]
    wait_until(lambda: len(stills(lab)) >= 4, "a picture of each dashboard in the saved file")

    lab.reload()
    board = Dashboard(cell)
    assert board.step == 256
    expect(cell.locator("img.dk-saved")).to_be_hidden()
    accuracy = lab.value("trainer.evaluate().accuracy")
    assert to_number(board.reading("test accuracy").inner_text()) == pytest.approx(accuracy)
    assert accuracy > 0.85
    assert base64.b64decode(stills(lab)[0]["image/png"]).startswith(b"\x89PNG")
    assert lab.errors == []

    lab.restart_kernel()
    lab.reload()  # With its kernel gone, the notebook shows the picture, and no complaint.
    expect(cell.locator("img.dk-saved")).to_be_visible()
    assert "widget" not in cell.locator(".jp-OutputArea").inner_text().lower()
    lab.start_afresh()


def test_every_tab_shows_the_librarys_numbers(notebook):
    board = start(notebook, "steps=40")
    board.expect_state("finished")
    board.card("predictions").locator("button").nth(2).click()
    board.choose_layer("norm")
    notebook.run("look = trainer.probe(examples=32, image=2); result = trainer.evaluate()")

    def shows(card, expression, *keys, rel=1e-2):
        shown = last_number(read_chart(board.card(card), *keys))
        assert shown == pytest.approx(notebook.value(f"float({expression})"), rel=rel)

    shows("loss", "trainer.history.loss[1]", "ArrowRight")
    shows("activations", "look.activations['norm'][0, 0, 1, 0]", "ArrowDown", rel=1e-3)
    shows("filters", "trainer.model['norm'].weight.data[1]", "ArrowRight", rel=1e-3)
    board.choose_layer("relu")
    shows("filters", "trainer.model[0].weight.data[0, 0, 0, 1]", "ArrowRight", rel=1e-3)
    expect(board.card("filters")).to_contain_text("<i>conv</i>.weightrelu has none")
    guesses = board.card("predictions").locator("b").all_inner_texts()
    assert guesses == notebook.value("[str(c) for c in result.predictions[:16]]")
    wrong = notebook.value("int((result.predictions != data.test.labels)[:16].sum())")
    expect(board.card("predictions").locator(".dk-wrong")).to_have_count(wrong)

    board.open("Network")
    rows = board.card("diagram").locator("button.dk-node")
    expect(rows).to_have_count(1 + 9)
    assert rows.last.inner_text().split()[:3] == ["Linearfc", "10", "1,450"]
    board.press("As compiled")
    expect(board.card("diagram")).to_contain_text("relu2 + pool")
    expect(rows).to_have_count(1 + notebook.value("len(trainer.plan.steps) // 2"))
    rows.filter(has_text="relu2 + pool").click()
    expect(board.card("activations")).to_contain_text("Output of pool")

    board.open("Activations")
    board.choose_layer("relu")
    shows("spread", "look.activations['input'].std()")
    shows("means", "look.batch_norms['norm'].running_mean[0]")
    assert last_number(read_chart(board.card("idle"))) == notebook.value("look.dead['relu']")
    wait_until(lambda: "step 5\n" in read_chart(board.card("over_time"), "ArrowDown"), "the past")
    shows("over_time", "look.activations['relu'].std()", *["ArrowDown"] * 8)

    board.open("Gradients")
    shows("gradients", "look.gradients['relu'][0, 0, 0, 0]")
    shows("saliency", "look.saliency[1, 0]", "ArrowDown")
    shows("flow", "look.flow['norm']", "ArrowRight")
    shows("updates", "look.updates['<i>conv</i>.weight']")

    board.open("Predictions")
    expect(board.card("confusion")).to_contain_text("matrix1,000 test images")
    shows("confusion", "(result.predictions[data.test.labels == 0] == 0).sum()")
    board.draw((0.55, 0.15), (0.45, 0.85))
    notebook.run(
        "from dnnkit_widgets.dashboard.cards.pad import to_image\n"
        "odds = np.exp(trainer.predict(to_image(run._selection.strokes, (1, 28, 28)))[0])"
    )
    shows("probabilities", "odds[1] / odds.sum()", "ArrowDown")
    assert notebook.value("int(odds.argmax())") == 1

    board.open("Diagnosis")
    expect(board.card("findings")).to_contain_text("Nothing looks wrong")

    board.open("Precision")
    drag(board.slider("loss scale"), 0.5, 4 / 24)
    expect(board.card("loss_scale")).to_contain_text("× 16")
    board.press("Step")
    expect(board.reading("step")).to_have_text("41")
    assert notebook.value("trainer.history.loss_scale[-2:].tolist()") == [1, 16]
    notebook.run("first, *rest = trainer.probe(examples=32, image=2).exponents.values()")
    shown = to_number(board.card("losses").locator("td").nth(1).inner_text())
    assert shown == pytest.approx(notebook.value("sum(rest, first).underflow('float16')"), rel=1e-2)


def test_rewinding_and_forking(notebook):
    board = start(notebook, "steps=20, tab='Rewind'")
    board.expect_state("finished")
    notebook.run("weights = trainer.model.state_dict()['fc.weight']")
    board.fork(2, "nothing")
    board.expect_state("finished")
    assert notebook.value("bool((trainer.model.state_dict()['fc.weight'] == weights).all())")
    board.fork(1, "learning rate", "0.5")
    expect(board.card("events")).to_contain_text("rate 0.5")
    board.expect_state("finished")
    assert notebook.value("trainer.history.lr[4:6].tolist()") == [0.05, 0.5]
    lines = read_chart(board.card("branches"), *["ArrowRight"] * 7).splitlines()
    assert [line.split(":")[0] for line in lines] == ["step 8", "run 1", "run 2", "run 3"]
    assert last_number(lines[-1]) == pytest.approx(
        notebook.value("trainer.history.loss[7].item()"), 1e-2
    )


def test_switching_the_algorithm_of_a_running_network(notebook):
    notebook.run(
        f"{IMPORTS}calls = []\n"
        "@dk.algorithm('conv', 'forward')\n"
        "def mine(problem, x, w):\n"
        "    calls.append(len(x))\n"
        "    layer = nn.Conv2d(1, 2, 4, stride=4, bias=False, algorithm='direct')\n"
        "    layer.to(problem.device).weight.data = w\n"
        "    return layer.forward(x)"
    )
    model = "nn.Sequential(nn.Conv2d(1, 2, 4, stride=4), nn.Flatten(), nn.Linear(98, 10))"
    board = start(notebook, "epochs=1000, speed=30", model, "batch_size=50")
    card, running = board.card("forward"), "trainer.plan.choices['0']['forward'].algorithm.name"
    winner = notebook.value(running)
    assert read_chart(card).startswith(f"{winner}:")
    expect(card.locator("option[value=winograd2]")).to_be_disabled()
    expect(card.locator("option[value=winograd2]")).to_contain_text("3×3")

    for name in ("fft", "mine"):
        card.locator("select").select_option(name)
        expect(card.locator(".dk-note")).to_have_text(name)
        assert notebook.value(running) == name
        assert notebook.value("trainer.history.events[-1].text") == f"0 forward: {name}"
    calls, step = notebook.value("(len(calls), trainer.step)")
    wait_until(lambda: board.step > step + 5, "training to go on")
    assert notebook.value("len(calls)") >= calls + 5
    expect(board.reading("step time")).to_contain_text("s")

    board.press("Close")
    expect(board.cell.locator(".dk-dashboard")).to_have_count(0)
    (still,) = wait_until(lambda: [s for s in stills(notebook) if "text/html" not in s], "a still")
    assert still.keys() == {"image/png", "text/plain"}
    notebook.run("dk.remove_algorithm('mine')")


def test_running_the_cell_again_and_failing(notebook):
    start(notebook, "epochs=1000, speed=30", "dk.models.mlp()")
    notebook.run("old = run")
    board = Dashboard(notebook.start_cell(2))
    states = "(old.state, run.state)"
    wait_until(lambda: notebook.value(states) == ("closed", "training"), "the cell to run again")

    notebook.run("trainer.optimizer = dk.optim.SGD(lr=1e9)")
    assert "FloatingPointError" in notebook.finish(notebook.start("await run"))
    board.expect_state("failed")
    expect(board.cell.locator(".dk-failure")).to_contain_text("not finite")
    expect(board.card("findings")).to_contain_text("The learning rate is too high")
    notebook.run("run.close()")


def test_a_narrow_page_cuts_nothing_off(notebook):
    board = start(notebook, "paused=True, tab='Network'", options="schedule=lambda epoch: 0.5")
    size = notebook.page.viewport_size
    notebook.page.set_viewport_size({"width": 900, "height": 1400})
    notebook.page.evaluate("window.jupyterapp.shell.activateById('filebrowser')")
    try:
        view = board.cell.locator(".dk-view")
        wait_until(lambda: view.bounding_box()["width"] < 560, "the page to become narrow")
        expect(board.card("diagram").locator("button.dk-node")).to_have_count(1 + 9)
        for label in ("learning rate", "speed"):
            assert board.slider(label).bounding_box()["width"] >= 100
        too_long = """view => [...view.querySelectorAll(".dk-node > span, .dk-title, b")]
            .filter(node => node.scrollWidth > node.clientWidth).map(node => node.textContent)"""
        for tab in TABS:
            board.open(tab)
            assert view.evaluate(too_long) == []
            assert view.evaluate("view => view.scrollWidth <= view.clientWidth")
    finally:
        notebook.page.evaluate("window.jupyterapp.shell.collapseLeft()")
        notebook.page.set_viewport_size(size)
