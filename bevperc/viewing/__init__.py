"""Frames and their results as pictures, animations and Rerun recordings."""

from bevperc.viewing.folder import writing_pictures
from bevperc.viewing.picture import draw
from bevperc.viewing.recording import writing_recording

__all__ = ["draw", "writing_pictures", "writing_recording"]
