"""Exercises on gradients, training and number formats."""
