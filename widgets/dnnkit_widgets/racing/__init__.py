"""The race widget: Find, with sliders that set the problem."""
