"""Frames from datasets, and results in their formats."""

from bevperc.datasets.nuscenes import NuScenes

__all__ = ["NuScenes"]
