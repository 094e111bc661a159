"""One epoch of training, and one of validation.

Under ``torchrun`` every rank ends each with the same numbers, so all decide alike what comes next.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric
from torch import Tensor, nn

from physio_ext.training import ranks
from physio_ext.training.averaging import Average
from physio_ext.training.batches import Samples, split
from physio_ext.training.nested import concatenate, map_leaves, on_cpu
from physio_ext.training.optimizers import Optimization

Loss = Callable[[Any, Any], Tensor]
Metric = Callable[[Any, Any], float]
OptimizerFactory = Callable[[Any], Any]

# Reading a loss makes the host wait for a GPU.
_GPU_STEPS_A_CHECK = 25


class DivergenceError(FloatingPointError):
    """The loss or the weights stopped being finite."""


class Loop:
    """A model on its device, with its loss, optimiser and average."""

    def __init__(
        self,
        fabric: Fabric,
        model: nn.Module,
        loss: Loss,
        optimizer: OptimizerFactory,
        average: float,
        batch_size: int,
    ) -> None:
        self.fabric, self.model, self.loss, self.batch_size = fabric, model, loss, batch_size
        # Recompiling fails for a model that was compiled before Lightning was imported.
        self.network = fabric.setup_module(model, _reapply_compile=False)
        self.optimization = Optimization(optimizer(model.parameters()))
        self.average = Average(model, average)
        self.on_gpu = fabric.device.type == "cuda"
        self.world_size = ranks.world_size()
        self.has_batch_norm = any(
            isinstance(module, nn.modules.batchnorm._BatchNorm) for module in model.modules()
        )
        self.steps = 0

    def train(
        self, samples: Samples, rows: np.ndarray, epoch: int, report: Callable[..., None]
    ) -> Tensor:
        """Step through the rows, and return their mean loss."""
        self.model.train()
        batches = split(rows, self.batch_size, join_lone=self.has_batch_norm)
        stride = _GPU_STEPS_A_CHECK if self.on_gpu else 1
        losses = []
        for done, batch in enumerate(batches, 1):
            losses.append(self._step(samples, batch))
            self.steps += 1
            self.average.update(self.steps)
            self.optimization.advance("step", self.steps, {})
            if done % stride == 0 or done == len(batches):
                recent = torch.stack(losses[-stride:]).mean().item()
                _check_loss(recent, "training", epoch)
                report(epoch, done, len(batches), recent)
        return _weighted_mean(losses, batches)

    @torch.no_grad()
    def validate(self, samples: Samples, metric: Metric | None, epoch: int) -> dict[str, Tensor]:
        """The mean loss, and the metric if there is one. The ranks take whole batches in turn."""
        self.model.eval()
        self.share_buffers()
        batches = split(np.arange(samples.size), self.batch_size)
        own = []
        for batch in batches[ranks.rank() :: self.world_size]:
            inputs, targets = self._fetch(samples, batch)
            pair = _call(self.model, inputs), targets
            own.append((self.loss(*pair), pair if metric else None))
        by_rank = ranks.gather(on_cpu(own))
        turns = (divmod(i, self.world_size) for i in range(len(batches)))
        losses, pairs = zip(*(by_rank[rank][turn] for turn, rank in turns), strict=True)

        results = {"validation_loss": _weighted_mean(list(losses), batches)}
        _check_loss(results["validation_loss"].mean().item(), "validation", epoch)
        if metric:
            value = ranks.gather(metric(*concatenate(list(pairs))))[0]
            results["metric"] = torch.as_tensor(value, dtype=torch.float64)
        return results

    def share_buffers(self) -> None:
        """Give every rank the first one's running statistics."""
        if self.world_size > 1:
            ranks.copy_from_first(list(self.model.buffers()))

    def check_weights(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise DivergenceError(
                "training diverged: the last step left weights that are not finite"
            )

    def state_dict(self) -> dict[str, Any]:
        states = {name: part.state_dict() for name, part in self._parts().items()}
        return {**states, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.steps = state["steps"]

    def _parts(self) -> dict[str, Any]:
        return {"model": self.model, "optimization": self.optimization, "average": self.average}

    def _step(self, samples: Samples, rows: np.ndarray) -> Tensor:
        optimizer = self.optimization.optimizer
        # Batch norm needs two samples on each rank. A smaller batch is repeated on all of them.
        shared = self.world_size > 1 and len(rows) >= 2 * self.world_size
        shares = np.array_split(rows, self.world_size) if shared else [rows]
        inputs, targets = self._fetch(samples, shares[ranks.rank() if shared else 0])
        losses = []

        def closure() -> Tensor:
            pair = _call(self.network, inputs), targets
            if shared:
                # The loss sees the whole batch, since some, like RMSE, are no sum over samples.
                sizes = [len(share) for share in shares]
                pair = map_leaves(lambda own: ranks.gather_rows(own, sizes), pair)
            loss = self.loss(*pair)
            losses.append(loss.detach())
            # A sum, not a mean, gives each member the gradient that it would have alone.
            total = loss.sum() if loss.ndim else loss
            optimizer.zero_grad()
            self.fabric.backward(total)
            return total

        try:
            optimizer.step(closure=closure)
        except (ValueError, RuntimeError):
            self.check_weights()  # an operator may refuse ruined weights before any loss shows them
            raise
        if not shared:
            ranks.copy_from_first(losses[:1])  # dropout makes them differ
        return losses[0]

    def _fetch(self, samples: Samples, rows: np.ndarray) -> tuple[Any, Any]:
        device = self.fabric.device

        def move(leaf: Any) -> Any:
            return leaf.to(device, non_blocking=self.on_gpu) if isinstance(leaf, Tensor) else leaf

        return map_leaves(move, samples.cut(rows))


def _call(model: nn.Module, inputs: Any) -> Any:
    return model(*inputs) if isinstance(inputs, tuple | list) else model(inputs)


def _check_loss(loss: float, stage: str, epoch: int) -> None:
    if not np.isfinite(loss):
        raise DivergenceError(
            f"training diverged: the {stage} loss is not finite in epoch {epoch}; "
            "lower the learning rate, or look for NaN in the data"
        )


def _weighted_mean(losses: list[Tensor], batches: list[np.ndarray]) -> Tensor:
    sizes = torch.tensor([len(batch) for batch in batches], dtype=torch.float64)
    return torch.stack(losses).cpu().double().movedim(0, -1) @ sizes / sizes.sum()
