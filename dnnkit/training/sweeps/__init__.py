"""Grid search: many training runs with different settings. Read search.py first."""
