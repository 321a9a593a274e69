"""Operate a dashboard in the browser. The tests, the benchmark and the screenshots all use this."""

from lab_driver import expect, to_number

IMPORTS = "import numpy as np, dnnkit as dk, dnnkit_widgets as dw\nfrom dnnkit import nn\n"
SMALL = """nn.Sequential(
    {"<i>conv</i>": nn.Conv2d(1, 4, 3, stride=2)}, norm=nn.BatchNorm2d(4), relu=nn.ReLU(),
    res=nn.Residual(nn.Conv2d(4, 4, 3, padding=1)), relu2=nn.ReLU(), pool=nn.MaxPool2d(2),
    flatten=nn.Flatten(), fc=nn.Linear(144, 10))"""


def start(notebook, live, model=SMALL, options="batch_size=64, deterministic=True"):
    """Make `trainer` in one cell and `run` in the next, and return its `Dashboard`."""
    notebook.run(
        f"{IMPORTS}dk.seed(0); data = dk.datasets.mnist_sample()\n"
        f"trainer = dk.Trainer({model}, data, {options})"
    )
    return Dashboard(notebook.run(f"run = dw.live(trainer, {live})"))


class Dashboard:
    """The dashboard in a cell, which is a locator."""

    def __init__(self, cell):
        self.cell = cell
        expect(cell.locator(".dk-state")).not_to_be_empty()

    def card(self, name):
        return self.cell.locator(f"[data-card={name}]")

    def press(self, label):
        self.cell.get_by_role("button", name=label, exact=True).click()

    def open(self, tab):
        button = self.cell.get_by_role("tab", name=tab)
        button.click()
        expect(button).to_have_attribute("aria-selected", "true")

    def choose_layer(self, name):
        chip = self.cell.locator(f".dk-strip > button[value='{name}']")
        chip.click()
        expect(chip).to_have_attribute("aria-pressed", "true")

    def expect_state(self, state):
        expect(self.cell.locator(".dk-state")).to_have_text(state)

    def reading(self, label):
        return self.cell.locator(f"[data-reading='{label}'] b")

    @property
    def step(self):
        return int(to_number(self.reading("step").inner_text()))

    def slider(self, label):
        return self.cell.get_by_role("slider", name=label, exact=True)

    @property
    def rate_box(self):
        return self.cell.get_by_role("textbox", name="learning rate as a number")

    def set_rate(self, rate):
        self.rate_box.fill(str(rate))
        self.rate_box.press("Enter")

    def expect_answered(self):
        """Wait until no input waits for Python, and none has given up waiting."""
        expect(self.cell.locator("[aria-busy=true]")).to_have_count(0)
        expect(self.cell.locator(".dk-no-answer")).to_be_hidden()

    def draw(self, *points):
        """One stroke on the pad, through points between 0 and 1."""
        canvas, mouse = self.card("pad").locator("canvas"), self.cell.page.mouse
        canvas.scroll_into_view_if_needed()
        box = canvas.bounding_box()
        for number, (x, y) in enumerate(points):
            mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=3)
            if number == 0:
                mouse.down()
        mouse.up()
        expect(self.card("seen")).to_contain_text("your drawing")

    def fork(self, position, setting, value=None):
        """Rewind to the kept state at this position of the slider, and fork there."""
        self.card("kept").locator("input").fill(str(position))
        self.expect_state("paused")
        self.expect_answered()
        self.card("fork").get_by_label("change", exact=True).select_option(setting)
        if value:
            self.card("fork").get_by_label("to", exact=True).select_option(value)
        self.press("Fork here")
