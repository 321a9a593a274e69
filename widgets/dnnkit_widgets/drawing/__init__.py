"""The base class, charts, inputs and theme that all widgets share.

A widget is a `View`. Its Python half describes charts (`charts.py`) and sends them as a frame; its
JavaScript half hands each description to the component of the same kind. `stills.py` draws the
same descriptions with matplotlib, for saved notebooks and reports.

canvas/  the charts that the browser draws on a canvas
html/    cards, tables and inputs
"""
