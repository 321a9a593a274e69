"""Small helpers that every package uses: tables, units, checks of numbers and safe files."""
