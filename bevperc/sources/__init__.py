"""Where frames come from, behind the contract in `base`."""
