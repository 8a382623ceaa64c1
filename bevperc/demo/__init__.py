"""A generated driving scene with its ground truth. The demo models are trained on it."""

from bevperc.demo.driving import drive
from bevperc.demo.world import CLASSES

__all__ = ["CLASSES", "drive"]
