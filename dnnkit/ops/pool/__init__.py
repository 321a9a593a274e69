"""Pooling: one number for each window, its largest or its mean."""
