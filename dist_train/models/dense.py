"""VGG's dense layers, which timm stores as convolutions."""

import torch
from torch import nn
from torch.nn import functional


class DenseWherePossible(nn.Conv2d):
    """A convolution that runs as a matrix product when its kernel is as large as its input.

    The result is the same, but as a convolution its weights would be reordered at every step.
    """

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.shape[2:] != self.kernel_size or any(self.padding):
            return super().forward(inputs)
        # Flattening in the order in which the weights lie in memory, channels first or last, does not copy them.
        memory_order = (0, 1, 2, 3) if self.weight.is_contiguous() else (0, 2, 3, 1)
        flat_weight = self.weight.permute(memory_order).flatten(1)
        flat_inputs = inputs.permute(memory_order).flatten(1)
        return functional.linear(flat_inputs, flat_weight, self.bias)[..., None, None]
