"""From a config and a checkpoint to a bundle."""

from bevperc.export.exporter import export

__all__ = ["export"]
