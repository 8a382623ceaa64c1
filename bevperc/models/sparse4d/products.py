"""Several small layers as one larger product. On a GPU, the decoder's time is mostly its number of launches.

Each is algebra on trained weights, worked out by a `fold`. Gradients pass through it to those weights.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Affine = tuple[Tensor, Tensor]  # A weight, `[outputs, inputs]`, and a bias.


class JoinedLinears(nn.Module):
    """Linear layers that read the same input. It returns each one's output."""

    weight: Tensor
    bias: Tensor

    def __init__(self, *layers: Affine) -> None:
        super().__init__()
        weights, biases = zip(*layers, strict=True)
        self.widths = [len(bias) for bias in biases]
        self.register_buffer("weight", torch.cat(weights), persistent=False)
        self.register_buffer("bias", torch.cat(biases), persistent=False)

    def forward(self, x: Tensor) -> Sequence[Tensor]:
        joined = F.linear(x, self.weight, self.bias)
        return joined.split(self.widths, dim=1) if len(self.widths) > 1 else [joined]


class BatchedMlps(nn.Module):
    """Equally deep stacks of (Linear, ReLU, LayerNorm) as one stack of batched products.

    Stack `i` reads the input from column `starts[i]` on. The result is `[stacks, rows, the widest's width]`.

    A narrower stack's channels are repeated to that width, which leaves their mean and variance as they were, and the
    repeats get no weight. Each norm's scale and shift move into the next product.
    """

    first_weight: Tensor
    first_bias: Tensor
    weights: Tensor
    biases: Tensor
    scale: Tensor
    shift: Tensor
    keep_fp32 = ("first_weight", "first_bias")  # The input is metres or pixels, which fp16 would blur or overflow.

    def __init__(self, stacks: Sequence[nn.Sequential], starts: Sequence[int], inputs: int) -> None:
        super().__init__()
        self.widths = [len(_affine(stack[0])[1]) for stack in stacks]
        folded = [self._widened(stack, start, inputs) for stack, start in zip(stacks, starts, strict=True)]
        first_weights, first_biases, weights, biases, scales, shifts = zip(*folded, strict=True)
        buffers = {
            "first_weight": torch.cat(first_weights),
            "first_bias": torch.cat(first_biases),
            "weights": torch.stack(weights, dim=1),
            "biases": torch.stack(biases, dim=1)[:, :, None],
            "scale": torch.stack(scales)[:, None],
            "shift": torch.stack(shifts)[:, None],
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def _widened(self, stack: nn.Sequential, start: int, inputs: int) -> tuple[Tensor, ...]:
        (first_weight, first_bias), *linears = map(_affine, stack[0::3])
        *norms, last_norm = map(_affine, stack[2::3])
        repeats, spare = max(self.widths) // len(first_bias), (0, max(self.widths) - len(first_bias))
        weights, biases = [], []
        for (scale, shift), (weight, bias) in zip(norms, linears, strict=True):
            weights.append(F.pad(weight * scale, spare).repeat(repeats, 1).T)
            biases.append((bias + weight @ shift).repeat(repeats))
        return (
            F.pad(first_weight, (start, inputs - start - first_weight.shape[1])).repeat(repeats, 1),
            first_bias.repeat(repeats),
            torch.stack(weights),
            torch.stack(biases),
            *(F.pad(vector, spare) for vector in last_norm),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = F.linear(x, self.first_weight, self.first_bias).view(len(x), len(self.widths), -1).transpose(0, 1)
        x = F.layer_norm(x.relu(), x.shape[-1:]).to(self.weights.dtype)
        for depth in range(len(self.weights)):
            x = F.layer_norm((x @ self.weights[depth] + self.biases[depth]).relu(), x.shape[-1:])
        return x * self.scale + self.shift


def _affine(layer: nn.Module) -> Affine:
    return layer.get_parameter("weight"), layer.get_parameter("bias")
