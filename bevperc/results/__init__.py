"""The results folder, which `run` writes and `eval` reads."""
