"""Recorded races: the file that comes with dnnkit, and the command that records a new one."""
