"""Starting values of parameters."""

import torch
from torch import nn


def uniform(*shape: int, fan_in: int) -> nn.Parameter:
    """The initialisation of `nn.Linear` and `nn.Conv1d`, for several such layers in one tensor."""
    bound = fan_in**-0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
