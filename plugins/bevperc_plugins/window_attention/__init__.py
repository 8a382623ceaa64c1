"""Swin's attention within windows, from the projected tokens to the attended ones.

    qkv             [images, tokens + 1, 3 * width]   fp32 or fp16. The last token is the one that pads windows
    into_windows    [3, windows * heads * places]     int32: for q, k and v, the row at each place of each window
    out_of_windows  [tokens * heads]                  int32: where each token's heads are among those places
    logit_bias      [1, heads or windows * heads, places, places]
    returns         [images, tokens, width]

A row is one head's part of a token's q, k or v, so `qkv` has `3 * heads` rows for each token.
"""

from torch import Tensor

from bevperc_plugins.fusion import Fusion
from bevperc_plugins.window_attention import reference

# One program holds a whole window of one head in its registers. Swin's published sizes are 49 and 32.
MAX_PLACES, MAX_HEAD_WIDTH = 64, 64


def _fits_one_program(qkv: Tensor, into_windows: Tensor, out_of_windows: Tensor, logit_bias: Tensor) -> bool:
    _, head_width = reference.heads_and_width(qkv, out_of_windows)
    return logit_bias.shape[-1] <= MAX_PLACES and head_width <= MAX_HEAD_WIDTH


attend_in_windows = Fusion(__name__, reference.attend_in_windows, _fits_one_program)
