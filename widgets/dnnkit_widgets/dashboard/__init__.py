"""The live dashboard.

run.py        `live` and `Run`: what a notebook sees
loop.py       the thread that trains, and applies commands between steps
controls.py   the buttons and sliders above the dashboard
dashboard.py  the view: when to send a frame, and what its commands do
tabs/         what each tab shows
parts/        the browser components that only the dashboard needs
"""
