"""Comparing a backend with plain fp32 PyTorch."""
