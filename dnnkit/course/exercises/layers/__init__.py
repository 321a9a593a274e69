"""Exercises on layers and losses."""
