"""Translates CUDA C into nested Python functions that the simulated GPU calls.

The order is: `preprocessor`, `parser`, then `program`, which uses `statements`, `declarations` and
`expressions`. Types are checked during the translation, so a source is refused before it runs.
"""
