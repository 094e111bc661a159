"""What is derived from a standardised window before a network sees it. Nothing here is fitted."""

import torch
from torch import Tensor

_RAMPS = 8  # Centred from 1.5 SD under the mean to 1.5 SD over it.
_CHANGE_GAIN = 8
N_FEATURES = 3 + _RAMPS


def held(x: Tensor) -> Tensor:
    """`[..., L]` with each gap holding the value before it, or else the first value, or 0."""
    known = x == x
    latest = (known * torch.arange(x.shape[-1], device=x.device)).cummax(-1).values
    first = known.byte().argmax(-1, keepdim=True)
    return x.gather(-1, torch.maximum(latest, first)).nan_to_num_()


def numeric_features(x: Tensor, last: int | None = None) -> Tensor:
    """`[B, C × N_FEATURES, L]` from numerics `[B, C, L]`, or only the `last` positions.

    They are the value, its change, whether it is a gap, and ramps that each resolve a narrow band
    of values. Risk turns within a few mmHg, and a network is slow to find so sharp an edge.
    """
    values = held(x)
    changes = values.diff(prepend=values[..., :1])
    values, changes, x = (each[..., -(last or x.shape[-1]) :] for each in (values, changes, x))
    centres = torch.linspace(-1.5, 1.5, _RAMPS, device=x.device)[:, None]
    ramps = ((values[:, :, None] - centres) * (_RAMPS / 1.5)).clamp_(-1, 1).flatten(1, 2)
    return torch.cat([values, (changes * _CHANGE_GAIN).asinh_(), x.isnan().to(x.dtype), ramps], 1)


def detrended(x: Tensor) -> Tensor:
    """`[..., L]` less the least-squares line through its known values. Gaps stay NaN."""
    time = torch.linspace(-1, 1, x.shape[-1], device=x.device).where(x == x, torch.nan)
    time, x = (each - each.nanmean(-1, keepdim=True) for each in (time, x))
    slope = (time * x).nansum(-1, keepdim=True) / time.square().nansum(-1, keepdim=True)
    return x - slope.nan_to_num() * time


def stretched(x: Tensor, length: int) -> Tensor:
    """`[..., length]`, with each sample repeated over its share of the window."""
    if x.shape[-1] == length:
        return x
    return x[..., torch.arange(length, device=x.device) * x.shape[-1] // length]
