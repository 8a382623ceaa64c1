"""A point through a 3x4 matrix, spelt out one float32 operation at a time.

Every implementation then rounds alike, and puts the point in the same cell and pixel.
"""
