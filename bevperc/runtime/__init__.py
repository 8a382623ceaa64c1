"""Chains a bundle's stages frame by frame, and checks and times them."""
