"""Early stopping, member by member."""

from typing import Any

import torch
from torch import Tensor, nn


class BestWeights:
    """The weights of the best validation epoch, and whether it is time to stop.

    Lightning's ``EarlyStopping`` and ``ModelCheckpoint`` follow one number. Here the loss may have
    one value a member. A member whose patience has run out keeps its weights while the others
    carry on, so it ends as it would have alone. Everything is kept on the CPU.
    """

    def __init__(self, patience: int | None, min_delta: float) -> None:
        self.patience = float("inf") if patience is None else patience
        self.min_delta = min_delta
        self.state: dict[str, Tensor] = {}
        # These take the shape of the loss at the first update.
        self.loss = torch.tensor(float("inf"))
        self.epoch = torch.tensor(0)
        self.stopped = torch.tensor(False)

    def update(self, model: nn.Module, loss: Tensor, epoch: int) -> None:
        """Record the validation loss, a scalar or one value a member, of ``epoch``."""
        improved = (loss < self.loss - self.min_delta) & ~self.stopped
        self.loss = torch.where(improved, loss, self.loss)
        self.epoch = torch.where(improved, epoch, self.epoch)
        self.stopped = epoch - self.epoch >= self.patience
        if not improved.any():
            return
        for name, value in model.state_dict().items():
            value = value.to("cpu", copy=True)
            if loss.numel() == 1:
                self.state[name] = value
            elif value.shape[:1] != loss.shape:
                raise ValueError(
                    f"the loss has shape {list(loss.shape)}, one value a member, so the first axis "
                    f"of every weight must be the member; {name} has shape {list(value.shape)}"
                )
            else:
                self.state.setdefault(name, value)[improved] = value[improved]

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
