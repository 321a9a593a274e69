"""Looking inside a run without changing it, and going back in it. Read snapshot.py first."""
