"""Explorers: widgets that each show one idea on a small example, without any training."""
