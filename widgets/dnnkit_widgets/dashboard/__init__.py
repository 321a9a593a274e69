"""The live dashboard.

run.py        `live` and `Run`: what a notebook sees
loop.py       the thread that trains, and applies commands between steps
output.py     the cell's output: the widgets, and the picture that a saved notebook keeps
controls.py   the buttons and sliders above the dashboard
dashboard.py  the view: when to send a frame, and what its commands do
scene.py      what the reader has chosen to look at, and the probe that looks
tabs/         what each tab shows
parts/        the browser components that only the dashboard needs
"""
