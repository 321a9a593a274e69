"""Drive a real JupyterLab in Chromium. The tests, benchmarks and screenshots all use this."""

import ast
import base64
import io
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

PATIENCE = 60  # seconds; only a failure waits this long, so it can suit a very busy machine
expect.set_options(timeout=1000 * PATIENCE)

SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false"},
    "@jupyterlab/docmanager-extension:plugin": {"autosave": False},
    "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none"},
}
PANEL = "window.jupyterapp.shell.currentWidget"
KERNEL = f"{PANEL}?.sessionContext?.session?.kernel"


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


def wait_until(condition, what="the condition"):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE} s for {what}")
        time.sleep(0.05)
    return value


@contextmanager
def serve(folder, program=("jupyterlab",)):
    """Run JupyterLab on loopback with all its files and settings in `folder`; yield its address."""
    for plugin, settings in SETTINGS.items():
        path = folder / ".settings" / f"{plugin.replace(':', '/')}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    private = {
        "JUPYTERLAB_SETTINGS_DIR": ".settings",
        "JUPYTERLAB_WORKSPACES_DIR": ".workspaces",
        "JUPYTER_CONFIG_DIR": ".config",
        "JUPYTER_DATA_DIR": ".data",
        "JUPYTER_RUNTIME_DIR": ".runtime",
        "IPYTHONDIR": ".ipython",
    }
    environment = os.environ | {name: str(folder / path) for name, path in private.items()}
    environment["JUPYTER_TOKEN"] = token = secrets.token_hex(16)
    command = [
        *(sys.executable, "-m", *program, "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",  # These three would reach the network.
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    log = folder / ".log"
    with log.open("w", encoding="utf-8") as output:
        server = subprocess.Popen(command, cwd=folder, env=environment, stderr=output)

    def announced():
        assert server.poll() is None, f"JupyterLab stopped:\n{log.read_text('utf-8')}"
        address = r"is running at:.*?(http://127\.0\.0\.1:\d+/\S*)\?token"
        found = re.search(address, log.read_text("utf-8"), re.DOTALL)
        return found and found[1]

    try:
        yield f"{wait_until(announced, 'JupyterLab to start')}?token={token}"
    finally:
        server.terminate()
        server.wait()


@contextmanager
def open_lab(folder, *, width=1100, height=1400, density=1):
    """Start JupyterLab and a browser, and yield a `Lab`."""
    with serve(Path(folder)) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        size = {"width": width, "height": height}
        page = browser.new_page(viewport=size, device_scale_factor=density)
        try:
            yield Lab(page, address, Path(folder))
        finally:
            browser.close()


class Lab:
    """One page of JupyterLab, showing one notebook. `errors` collects the console's errors."""

    def __init__(self, page, address, folder):
        self.page, self.address, self.folder = page, address, folder
        self.name = None
        self.errors = []
        page.set_default_timeout(1000 * PATIENCE)
        self._load()
        page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))

    def _load(self):
        """Load the page, empty. A workspace that was used before would reopen its notebooks."""
        self.page.goto(self.address.replace("/lab?", f"/lab/workspaces/{secrets.token_hex(4)}?"))
        self.page.wait_for_function("window.jupyterapp !== undefined")
        self.page.evaluate("window.jupyterapp.restored.then(() => null)")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)
        self.page.evaluate("window.jupyterapp.shell.collapseLeft()")

    def _show(self):
        """Show the notebook, on the kernel that it has or on a new one."""
        self.command("docmanager:open", path=self.name, kernel={"name": "python3"})
        self.page.wait_for_function(f"{KERNEL}?.connectionStatus === 'connected'")
        expect(self.page.locator(".jp-Notebook")).to_have_count(1)

    def _close(self):
        if self.name:
            self.page.evaluate(f"{PANEL}.sessionContext.shutdown()")
            self.page.evaluate(f"{PANEL}.dispose()")
            self.name = None

    def command(self, name, **arguments):
        """Carry out one of JupyterLab's commands, such as "kernelmenu:interrupt"."""
        script = "([name, args]) => window.jupyterapp.commands.execute(name, args).then(() => null)"
        self.page.evaluate(script, [name, arguments])

    def open(self, path=None):
        """Open a copy of a notebook, or an empty one, on a new kernel. The last one is closed."""
        self._close()
        self.name = f"{secrets.token_hex(3)}-{Path(path).name if path else 'scratch.ipynb'}"
        notebook = nbformat.read(path, 4) if path else nbformat.v4.new_notebook()
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.update(outputs=[], execution_count=None)
        nbformat.write(notebook, self.folder / self.name)
        self._show()

    def start_afresh(self):
        """After a kernel's restart, JupyterLab complains of its widgets at some later moment.

        A new page, with no notebook, keeps that from whatever comes next.
        """
        self._close()
        self._load()
        self.errors.clear()

    def start(self, code):
        """Add a cell and start it. Returns the cell, as a locator."""
        index = self.page.evaluate(
            f"""(source) => {{
                const notebook = {PANEL}.content;
                notebook.model.sharedModel.addCell({{ cell_type: "code", source }});
                return notebook.widgets.length - 1;
            }}""",
            code,
        )
        return self.start_cell(index)

    def start_cell(self, index):
        self.page.evaluate(f"index => {{ {PANEL}.content.activeCellIndex = index; }}", index)
        self.page.evaluate("() => { window.jupyterapp.commands.execute('notebook:run-cell'); }")
        return self.cell(index)

    def run_all(self):
        """Start all cells, without waiting for them."""
        script = "() => { window.jupyterapp.commands.execute('notebook:run-all-cells'); }"
        self.page.evaluate(script)

    def set_source(self, index, code):
        cell = f"{PANEL}.content.widgets[{index}].model.sharedModel"
        self.page.evaluate(f"code => {cell}.setSource(code)", code)

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def finish(self, cell):
        """Wait for a cell to end. Returns its traceback, which is empty if all went well."""
        prompt = cell.locator(".jp-InputPrompt")
        wait_until(lambda: any(map(str.isdigit, prompt.inner_text())), "a cell to finish")
        errors = cell.locator("[data-mime-type='application/vnd.jupyter.stderr']")
        return "".join(errors.all_inner_texts())

    def run(self, code):
        """Add a cell and run it to its end. Returns the cell, as a locator."""
        cell = self.start(code)
        traceback = self.finish(cell)
        assert not traceback, traceback
        return cell

    @contextmanager
    def busy(self, awaiting=False, then=""):
        """Keep a cell running during the block: an ordinary cell, or one that awaits.

        After the block, the same cell runs the code `then`.
        """
        flag = self.folder / secrets.token_hex(4)
        cell = self.start(
            "import asyncio, os, time; print('running', flush=True)\n"
            f"while not os.path.exists({str(flag)!r}):\n"
            f"    {'await asyncio' if awaiting else 'time'}.sleep(0.05)\n{then}"
        )
        expect(cell.locator(".jp-OutputArea")).to_contain_text("running")
        try:
            yield
        finally:
            flag.touch()
        assert not self.finish(cell)

    def change_kernel(self, name):
        script = f"name => {PANEL}.sessionContext.changeKernel({{ name }}).then(() => null)"
        self.page.evaluate(script, name)
        self.page.wait_for_function(f"{KERNEL}?.connectionStatus === 'connected'")

    def restart_kernel(self):
        self.page.evaluate(f"{PANEL}.sessionContext.restartKernel()")
        self.page.wait_for_function(f"{KERNEL}?.connectionStatus === 'connected'")

    def value(self, expression):
        """Evaluate a Python expression in the kernel. Its repr must be a literal."""
        reply = self.page.evaluate(
            f"""async (expression) => {{
                const request = {{ code: "", silent: true, user_expressions: {{ expression }} }};
                const reply = await {KERNEL}.requestExecute(request).done;
                return reply.content.user_expressions.expression;
            }}""",
            f"repr({expression})",
        )
        assert reply["status"] == "ok", f"{reply['ename']}: {reply['evalue']}"
        return ast.literal_eval(ast.literal_eval(reply["data"]["text/plain"]))

    def clear(self):
        """Delete every cell, keeping the kernel."""
        self.command("notebook:select-all")
        self.command("notebook:delete-cell")

    def save(self):
        """Save the notebook and return what is in the file."""
        self.page.evaluate(f"{PANEL}.context.save()")
        return nbformat.read(self.folder / self.name, 4)

    def reload(self, save=True):
        if save:
            self.save()
        self._load()
        self._show()

    def set_theme(self, theme):
        """Switch to the "light" or "dark" theme."""
        name = f"JupyterLab {theme.title()}"
        self.command("apputils:change-theme", theme=name)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", name)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)


def drag(slider, *fractions):
    """Press a slider's thumb, move it to each fraction of the track in turn, and release it."""
    slider.scroll_into_view_if_needed()
    box, mouse = slider.bounding_box(), slider.page.mouse
    start = slider.evaluate("input => (input.value - input.min) / (input.max - input.min)")
    thumb = 16  # pixels
    for number, fraction in enumerate((start, *fractions)):
        x = box["x"] + thumb / 2 + fraction * (box["width"] - thumb)
        mouse.move(x, box["y"] + box["height"] / 2, steps=4 if number else 1)
        if number == 0:
            mouse.down()
    mouse.up()


def pixels(canvas):
    """What a canvas shows, as an array of shape (height, width, 4)."""
    png = base64.b64decode(canvas.evaluate("canvas => canvas.toDataURL()").split(",")[1])
    return np.asarray(Image.open(io.BytesIO(png)))


def read_chart(card, *keys):
    """Move a chart's cursor to its first item, press `keys`, and return the tooltip's text."""
    canvas = card.locator("canvas")
    wait_until(lambda: canvas.evaluate("canvas => canvas.style.height"), "a chart to be drawn")
    for key in ("Escape", "ArrowRight", *keys):
        canvas.press(key)
    return card.locator(".dk-tooltip").inner_text()


def to_number(text):
    """Read a number as the widgets write it: "−1,200.5", "4e−7" or "12%"."""
    digits = text.strip().replace("−", "-").replace(",", "")
    return float(digits[:-1]) / 100 if digits.endswith("%") else float(digits)
