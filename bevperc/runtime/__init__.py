"""A frame's path: from `stream` through `executor` to the steps, and back."""
