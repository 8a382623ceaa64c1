"""Sparse4D v2 and v3: camera-only detection, and tracking in v3."""
