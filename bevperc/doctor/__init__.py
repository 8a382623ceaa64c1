"""`bevperc doctor`: what this machine has, what is wrong with it, and whether each backend works."""
