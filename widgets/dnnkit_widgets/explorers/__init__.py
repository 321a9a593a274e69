"""Explorers: small, still worlds in which one idea can be turned over by hand."""
