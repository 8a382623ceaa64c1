"""The four ways to run a bundle's stages, and the choice between them."""

from bevperc.backends.base import Backend
from bevperc.backends.selection import select_backend, select_backends

__all__ = ["Backend", "select_backend", "select_backends"]
