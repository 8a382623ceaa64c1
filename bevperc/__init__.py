"""An inference engine for 3D driving perception."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from bevperc.errors import BevpercError

if TYPE_CHECKING:
    from bevperc.engine import Engine
    from bevperc.frame import Camera, Frame, FrameWarning
    from bevperc.result import Boxes, Map, Result
    from bevperc.sensors.assembler import Assembler
    from bevperc.sensors.sweeps import SweepBuffer

# Otherwise ONNX Runtime reports to Microsoft. It reads this when it is imported, and nothing stops it afterwards.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Between a sensor's frames, PyTorch's threads can wake on one core. If they spin while waiting for each other there,
# a small model's frame takes three times as long. PyTorch reads this when it is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

__version__ = "0.1.0.dev0"
__all__ = [
    "Assembler",
    "BevpercError",
    "Boxes",
    "Camera",
    "Engine",
    "Frame",
    "FrameWarning",
    "Map",
    "Result",
    "SweepBuffer",
]

# Imported on first use, so that `bevperc --help` does not wait for PyTorch.
_HOMES = {
    "Assembler": "sensors.assembler",
    "Boxes": "result",
    "Camera": "frame",
    "Engine": "engine",
    "Frame": "frame",
    "FrameWarning": "frame",
    "Map": "result",
    "Result": "result",
    "SweepBuffer": "sensors.sweeps",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bevperc' has no attribute {name!r}")
    return getattr(import_module(f"bevperc.{_HOMES[name]}"), name)
