"""The shared drawing components, frames and stills."""

import json

import numpy as np
import pytest
from sampler import MARKUP, Sampler

from dnnkit_widgets.drawing.charts import Axis, Bars
from dnnkit_widgets.drawing.frames import pack
from dnnkit_widgets.drawing.stills import sheet


def test_arrays_travel_as_buffers_and_the_rest_as_strict_json():
    buffers = []
    transposed = np.arange(6.0).reshape(2, 3).T
    packed = pack({"array": transposed, "odd": [np.float32("nan"), -np.inf, np.int64(3)]}, buffers)
    assert json.loads(json.dumps(packed, allow_nan=False)) == {
        "array": {"$array": 0, "dtype": "float32", "shape": [3, 2]},
        "odd": [{"$number": "NaN"}, {"$number": "-Infinity"}, 3],
    }
    assert np.frombuffer(buffers[0], np.float32).tolist() == [0, 3, 1, 4, 2, 5]


def test_a_frame_names_what_it_cannot_hold():
    with pytest.raises(TypeError, match=r"cannot hold a builtins\.set"):
        pack({"values": {1}}, [])


def test_a_slow_browser_is_offered_seven_frames_and_then_two_a_second(monkeypatch):
    monkeypatch.setattr("dnnkit_widgets.jupyter.is_attended", lambda: True)
    view, now = Sampler(), [0.0]
    monkeypatch.setattr("dnnkit_widgets.drawing.view.time.monotonic", lambda: now[0])

    def frames_taken():
        count = 0
        while view.wants_frame:
            view.show({})
            count += 1
        return count

    assert frames_taken() == 7
    view.on_message({"kind": "drawn", "number": 5, "page": "a"})
    assert frames_taken() == 5
    now[0] += 0.6
    assert frames_taken() == 1


def test_a_view_comes_with_a_still():
    titles = [axes.get_title("left") for axes in Sampler().still().axes]
    assert {"Lines", "Bars", "Maps", "Histogram"} < set(titles)


def test_a_still_writes_thousands_out():
    (axes,) = sheet({"bars": Bars("Sizes", list("abc"), [1411.2, 66.31, 2e7], Axis())}).axes
    assert [text.get_text() for text in axes.texts] == ["1,411", "66.3", "2e+07"]


@pytest.fixture
def sampler(notebook, request):
    cell = notebook.run(
        f"import sys; sys.path.insert(0, {str(request.path.parent)!r})\n"
        "from sampler import Sampler\nview = Sampler()\nview"
    )
    return lambda name: cell.locator(f"[data-card={name}]")


@pytest.mark.browser
def test_charts_can_be_read_by_keyboard_and_keep_markup_as_text(sampler):
    from lab_driver import expect, read_chart

    assert read_chart(sampler("lines"), "ArrowRight") == "step 2\ndecay: 0.5"
    assert read_chart(sampler("bars"), "ArrowDown") == f"{MARKUP}: 3 ms"
    assert read_chart(sampler("maps"), "ArrowRight") == "row 0, column 1\nNaN"
    assert read_chart(sampler("maps"), "ArrowDown") == "row 1, column 0\n−35"
    assert read_chart(sampler("histogram"), "ArrowRight") == "−1 to 0\n4 values (40%)"
    expect(sampler("table").locator("td")).to_have_text([MARKUP, "2.5 kB", "none", ""])
    expect(sampler("table").locator("img")).to_have_count(0)


@pytest.mark.browser
def test_commands_reach_python_and_errors_come_back(notebook, sampler):
    from lab_driver import expect, read_chart, wait_until

    read_chart(sampler("maps"), "ArrowRight", "Enter")
    expect(notebook.page.locator(".dk-error")).to_have_text("ValueError: that cell holds no number")
    sampler("maps").locator("canvas").click(position={"x": 100, "y": 50})
    wait_until(lambda: notebook.value("view.picked is not None"))
    value = notebook.value("int(view.maps[view.picked.tile, view.picked.row, view.picked.column])")
    expect(sampler("maps").locator(".dk-tooltip")).to_contain_text(f"\n{value}".replace("-", "−"))
    expect(notebook.page.locator(".dk-error")).to_be_hidden()


@pytest.mark.browser
def test_charts_follow_the_theme(notebook, sampler):
    from lab_driver import pixels, read_chart, wait_until

    def cells_near_zero_are(shade):
        red, green, blue, alpha = pixels(sampler("maps").locator("canvas")).T.astype(int)
        grey = {"pale": 240, "dark": 38}[shade]
        near = (abs(np.stack([red, green, blue]) - grey) < 12).all(axis=0)
        return (near & (alpha == 255)).sum() > 500

    read_chart(sampler("maps"), "Escape")
    assert cells_near_zero_are("pale")
    notebook.set_theme("dark")
    try:
        wait_until(lambda: cells_near_zero_are("dark") and not cells_near_zero_are("pale"))
    finally:
        notebook.set_theme("light")
    wait_until(lambda: cells_near_zero_are("pale"))


@pytest.mark.browser
def test_the_saved_picture_is_hidden_whatever_the_front_end_puts_around_it(notebook, sampler):
    from lab_driver import expect

    expect(sampler("lines")).to_be_visible()
    picture = notebook.page.locator("img.dk-saved")
    picture.evaluate("picture => document.body.prepend(picture)")  # out of JupyterLab's outputs
    expect(picture).to_be_hidden()
    notebook.clear()
    expect(picture).to_be_visible()
    picture.evaluate("picture => picture.remove()")


@pytest.mark.browser
def test_a_slider_shows_the_value_in_use_after_a_drag(notebook, sampler):
    from lab_driver import drag, expect

    slider = notebook.page.get_by_role("slider", name="Level")
    drag(slider, 0.3, 0.6, 1)
    expect(slider).to_have_attribute("aria-valuetext", "8")  # Python allows no more.
    assert notebook.value("view.level") == 8
    notebook.run("view.level = 0; view.refresh()")  # the value from before the drag
    expect(slider).to_have_value("0")
    slider.fill("7")  # Python refuses it.
    expect(notebook.page.locator(".dk-error")).to_contain_text("seven")
    expect(slider).to_have_value("0")


@pytest.mark.browser
def test_a_control_says_when_it_has_no_answer(notebook, sampler):
    from lab_driver import expect

    slider = notebook.page.get_by_role("slider", name="Level")
    notice = notebook.page.locator(".dk-no-answer")
    with notebook.busy():
        slider.fill("3")
        expect(notice).to_be_visible()
        expect(slider).to_have_value("0")
    expect(slider).to_have_value("3")
    expect(notice).to_be_hidden()

    notebook.restart_kernel()
    slider.fill("5")
    expect(notice).to_contain_text("restarted")
    expect(slider).to_have_value("3")
    notebook.start_afresh()
