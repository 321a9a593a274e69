"""The contents of cards that several tabs use."""
