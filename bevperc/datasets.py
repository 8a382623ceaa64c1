"""The public names of the readers in `sources`."""

from bevperc.sources.bag import Bag
from bevperc.sources.nuscenes import NuScenes
from bevperc.sources.recording import Recording

__all__ = ["Bag", "NuScenes", "Recording"]
