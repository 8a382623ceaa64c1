"""Frames from datasets, and results in their formats."""

from bevperc.datasets.nuscenes import NuScenes
from bevperc.datasets.recording import Recording

__all__ = ["NuScenes", "Recording"]
