"""Early stopping, member by member."""

import torch
from torch import Tensor, nn


class BestWeights:
    """The weights of the best validation epoch, and whether it is time to stop.

    Lightning's ``EarlyStopping`` and ``ModelCheckpoint`` follow one number. Here the loss may have
    one value a member. A member whose patience has run out keeps its weights while the others
    carry on, so it ends as it would have alone.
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
            if loss.numel() == 1:
                self.state[name] = value.clone()
            elif value.shape[:1] != loss.shape:
                raise ValueError(
                    f"the loss has shape {list(loss.shape)}, one value a member, so the first axis "
                    f"of every weight must be the member; {name} has shape {list(value.shape)}"
                )
            else:
                self.state.setdefault(name, value.clone())[improved] = value[improved]
