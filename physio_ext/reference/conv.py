"""The SVAR-CNN's hidden layer."""

import torch
from torch import Tensor


def conv_relu_mean(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.conv1d(x, weight, bias).relu().mean(2)
