"""Prints how many frames a bag has, and the peak resident bytes of reading them."""

import sys

from bevperc.datasets import Bag
from bevperc.models.loading import load_config
from bevperc.timing import peak_host_bytes

print(sum(1 for _ in Bag(sys.argv[1]).frames(load_config("bevfusion-demo"))), peak_host_bytes())
