"""The dashboard's controls in a real JupyterLab: what they show is what the trainer uses."""

import random

import pytest

pytest.importorskip("playwright", reason="needs playwright, from the test extra")

from dashboard_driver import start
from lab_driver import drag, expect, to_number, wait_until

pytestmark = pytest.mark.browser

MLP = "dk.models.mlp(hidden=[16])"


def test_each_control_can_be_moved_twice_while_a_cell_awaits(notebook):
    board = start(notebook, "epochs=1000, paused=True")
    with notebook.busy(awaiting=True):
        for step, (end, rate, speed) in enumerate([(0, "1e-6", "1 steps/s"), (1, "100", "full")]):
            drag(board.slider("learning rate"), 0.5, end)
            board.expect_answered()
            expect(board.rate_box).to_have_value(rate)
            board.set_rate(0.01 * (step + 1))
            drag(board.slider("speed"), 0.5, end)
            board.expect_answered()
            expect(board.slider("speed")).to_have_attribute("aria-valuetext", speed)
            board.open("Overview")
            board.card("forward").locator("select").select_option(("direct", "im2col")[step])
            board.open("Precision")
            drag(board.slider("loss scale"), 0.5, (step + 1) / 24)
            board.press("Step")
            expect(board.reading("step")).to_have_text(str(step + 1))
        board.open("Rewind")
        for end in (0, 1):
            drag(board.slider("go to"), end)
            expect(board.reading("step")).to_have_text(str(2 * end))
            board.expect_answered()
    assert notebook.value("trainer.history.lr.tolist()") == [0.01, 0.02]
    assert notebook.value("[event.text for event in trainer.history.events]") == [
        "rate 0.01, loss scale 2, <i>conv</i> forward: direct",
        "rate 0.02, loss scale 4, <i>conv</i> forward: im2col",
    ]

    board.set_rate("fast")
    expect(board.cell.locator(".dk-error")).to_contain_text("must be a number")
    expect(board.rate_box).to_have_value("0.02")


def test_one_drag_during_training_is_one_change(notebook):
    board = start(notebook, "epochs=1000, speed=300, tab='Precision'", MLP)
    drag(board.slider("loss scale"), 0.2, 0.4, 0.6, 0.5)
    drag(board.slider("learning rate"), 0.1, 0.2, 0.3, 0.5)
    wait_until(lambda: notebook.value("trainer.lr") == 0.01, "the new rate")
    texts = notebook.value("', '.join(event.text for event in trainer.history.events)")
    assert sorted(texts.split(", ")) == ["loss scale 4096", "rate 0.01"]
    notebook.run("run.close()")


def test_a_pause_that_arrives_after_the_end_changes_nothing(notebook):
    board = start(notebook, "steps=200, speed=1", MLP)
    board.expect_state("training")
    with notebook.busy(then="run._loop.speed = np.inf; run.wait()"):
        board.press("Pause")
        expect(board.cell.locator(".dk-no-answer")).to_be_visible()
    board.expect_answered()
    board.expect_state("finished")
    assert notebook.value("(run.state, trainer.step)") == ("finished", 200)


def test_the_rate_that_a_schedule_gives_is_shown_and_one_more_epoch_learns(notebook):
    board = start(notebook, "epochs=0.5", MLP, "schedule=dk.optim.CosineDecay(1)")
    board.expect_state("finished")
    expect(board.cell.locator(".dk-scheduled")).to_have_text("× schedule = 0.025")
    notebook.run("trainer.fit(epochs=0.5, progress=False)")
    expect(board.cell.locator(".dk-scheduled")).to_have_text("× schedule = 0")
    expect(board.cell.locator(".dk-notice")).to_contain_text("The schedule has ended")
    board.press("One more epoch")
    expect(board.reading("step")).to_have_text("64")
    expect(board.cell.locator(".dk-scheduled")).to_be_hidden()
    expect(board.rate_box).to_have_value("0.05")
    assert notebook.value("trainer.history.lr[32:].tolist()") == [0.05] * 32


def test_a_fork_offers_ordinary_rates_and_names_the_changes_that_it_repeats(notebook):
    board = start(notebook, "steps=10, tab='Rewind'", MLP)
    notebook.run("run.wait(); run.change(lr=90); run.step(); run.rewind(10)")
    expect(board.rate_box).to_have_value("90")
    expect(board.card("fork").get_by_label("to", exact=True)).to_have_value("0.05")
    notebook.run("run.rewind(5)")
    expect(board.card("fork")).to_contain_text("rate 90 at step 10")
    board.press("Resume")
    board.expect_state("finished")
    assert notebook.value("trainer.history.lr.tolist()") == [0.05] * 11


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_the_screen_agrees_with_the_trainer_after_random_actions(notebook, seed):
    board = start(notebook, "epochs=1000, speed=30, tab='Rewind'", MLP)
    rng, main = random.Random(seed), board.cell.locator(".dk-controls .dk-primary")
    actions = [
        main.click,
        lambda: board.press("Step"),
        lambda: board.press("Reset"),
        lambda: board.press("Fork here"),
        lambda: board.set_rate(rng.choice(["0.003", "2e-2", "-1", "slow"])),
        lambda: drag(board.slider("learning rate"), rng.random(), rng.uniform(0.1, 0.55)),
        lambda: drag(board.slider("speed"), rng.random(), rng.uniform(0.3, 0.6)),
        lambda: drag(board.slider("go to"), rng.random(), rng.random()),
    ]

    def shown():
        speed, position = (board.slider(name) for name in ("speed", "go to"))
        return (
            board.cell.locator(".dk-state").inner_text(),
            board.step,
            to_number(position.get_attribute("aria-valuetext").split()[1]),
            float(board.rate_box.input_value()),
            to_number(speed.get_attribute("aria-valuetext").split()[0]),
        )

    in_use = "(run.state, trainer.step, trainer.step, trainer.lr, run._loop.speed)"
    for awaiting in (True, False, True):
        with notebook.busy(awaiting):
            for action in rng.choices(actions, k=6):
                action()
        board.press("Step")  # It pauses the run, so the numbers stand still.
        board.expect_answered()
        board.expect_state("paused")
        wait_until(lambda: shown() == notebook.value(in_use), "the screen to agree")
    board.press("Step")
    wait_until(lambda: notebook.value("trainer.history.lr[-1].item()") == shown()[3], "the rate")
