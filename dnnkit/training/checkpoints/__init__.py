"""Saving a run or its weights in a file, and reading them back."""
