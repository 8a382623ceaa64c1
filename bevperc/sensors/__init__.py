"""From what drivers give to a frame that a model can read: checks, lenses, sweeps and transforms."""
