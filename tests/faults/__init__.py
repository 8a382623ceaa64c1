"""Mistakes and files as users really have them, and what must come of each."""
