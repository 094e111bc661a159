"""Batches of ``(inputs, targets)`` from tensors or from a dataset."""

from typing import Any

import torch
from lightning.fabric.utilities.apply_func import apply_to_collection
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

#: ``(inputs, targets)`` held in memory, or a dataset of such pairs.
Data = tuple[Any, Tensor] | Dataset


class _InMemory(Dataset):
    """Cuts a whole batch with one indexing call a tensor, so no sample is collated."""

    def __init__(self, data: tuple[Any, Tensor], name: str) -> None:
        sizes: set[int] = set()

        def measure(leaf: Any) -> None:
            if not isinstance(leaf, Tensor):
                raise ValueError(f"{name} must hold tensors, got {type(leaf).__name__}")
            sizes.add(len(leaf))

        apply_to_collection(data, object, measure, wrong_dtype=(tuple, list, dict, type(None)))
        if len(sizes) != 1:
            raise ValueError(f"{name} must hold tensors of one length, got {sorted(sizes)}")
        self.data = data
        self.size = sizes.pop()

    def __len__(self) -> int:
        return self.size

    def __getitems__(self, indices: list[int]) -> tuple[Any, Tensor]:
        index = torch.tensor(indices)
        return apply_to_collection(self.data, Tensor, lambda tensor: tensor[index])


def make_loader(data: Data, name: str, batch_size: int, seed: int | None = None) -> DataLoader:
    """A loader over the argument called ``name``, shuffled each epoch if there is a seed."""
    dataset: Any = data if isinstance(data, Dataset) else _InMemory(data, name)
    if len(dataset) == 0:
        raise ValueError(f"{name} is empty")
    return DataLoader(
        dataset,
        batch_size,
        shuffle=seed is not None,
        # A generator of its own keeps the order the same whatever the model draws.
        generator=torch.Generator().manual_seed(seed or 0),
        collate_fn=None if dataset is data else _unchanged,
    )


def _unchanged(batch: Any) -> Any:
    return batch
