"""The race widget: Find, with sliders on the problem."""
