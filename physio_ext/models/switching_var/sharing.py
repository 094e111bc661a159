"""EM over the ranks of `torch.distributed`.

Every rank holds all the series and draws the same starts. Each runs the E-step on its share, and
from the summed statistics all take the same M-step.
"""

import hashlib
import os
from typing import Any

import numpy as np
import torch
from torch import distributed


def has_other_ranks() -> bool:
    if not distributed.is_available():
        return False
    if distributed.is_torchelastic_launched() and not distributed.is_initialized():
        if int(os.environ["WORLD_SIZE"]) == 1:
            return False
        raise RuntimeError(
            "distributed=True needs a process group; call px.training.ranks.join() first"
        )
    return distributed.is_initialized() and distributed.get_world_size() > 1


def is_first() -> bool:
    return distributed.get_rank() == 0


def agree(arrays: list[np.ndarray], settings: Any, random: np.random.RandomState) -> None:
    """Check that the ranks have one problem, and give `random` the first one's state."""
    digest = hashlib.sha256(repr((settings, [array.shape for array in arrays])).encode())
    for array in arrays:
        digest.update(array.tobytes())
    found: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(found, (digest.digest(), random.get_state()))
    if len({problem for problem, _ in found}) > 1:
        raise ValueError("with distributed=True every rank must pass the same series and settings")
    random.set_state(found[0][1])


def own_rows() -> slice:
    """This rank's rows of a batch. They are in order of length, so taking turns is fair."""
    return slice(distributed.get_rank(), None, distributed.get_world_size())


def total(parts: list[np.ndarray]) -> list[np.ndarray]:
    """Each array's sum over the ranks, in one exchange."""
    flat = torch.from_numpy(np.concatenate([part.ravel() for part in parts]))
    flat = flat.cuda() if distributed.get_backend() == "nccl" else flat
    distributed.all_reduce(flat)
    pieces = flat.cpu().split([part.size for part in parts])
    return [piece.numpy().reshape(part.shape) for piece, part in zip(pieces, parts, strict=True)]
