"""Trains the two demo models on the generated scene, on a CPU. It is not part of the package."""
