"""VGG's dense layers, which timm stores as convolutions."""

import torch
from torch import nn
from torch.nn import functional


class DenseWherePossible(nn.Conv2d):
    """A kernel as large as its input is a matrix product. As a convolution, its weights are reordered every step."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.shape[2:] != self.kernel_size or any(self.padding):
            return super().forward(inputs)
        order = (0, 1, 2, 3) if self.weight.is_contiguous() else (0, 2, 3, 1)  # As it lies in memory.
        weight, flat = (values.permute(order).flatten(1) for values in (self.weight, inputs))
        return functional.linear(flat, weight, self.bias)[..., None, None]
