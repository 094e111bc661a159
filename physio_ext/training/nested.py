"""Tuples, lists and dicts of arrays, nested to any depth."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """``function`` of the matching leaves of equal structures. ``None`` stays as it is."""
    if isinstance(first, dict):
        return {key: map_leaves(function, first[key], *(x[key] for x in others)) for key in first}
    if isinstance(first, tuple | list):
        items = [map_leaves(function, *parts) for parts in zip(first, *others, strict=True)]
        return getattr(first, "_make", type(first))(items)  # a named tuple has `_make`
    return None if first is None else function(first, *others)


def concatenate(batches: list[Any]) -> Any:
    """Join batches of one structure on their first axis."""
    return map_leaves(lambda *parts: torch.cat(parts), *batches)


def on_cpu(structure: Any) -> Any:
    return map_leaves(Tensor.cpu, structure)
