"""Any model as a network from a cohort's windows, in physical units, to logits or values."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from physio_ext import models
from physio_ext.cohorts import STATIC
from physio_ext.cohorts.tasks import Task
from physio_ext.training import features
from physio_ext.training.names import MVHA_NAMES, SVAR_CNN, checked_name
from physio_ext.training.scaling import Scaler

Signals = Mapping[str, Tensor]

_LONGEST_WAVEFORM = 20_000  # Attention over positions is quadratic, and VGG's head grows with it.


class Network(nn.Module):
    """A `model` between a `scaler` and the label's unit. A subclass fits one family to the inputs.

    Args:
        settings: The model's own. Those that are sized from the task are added, so that a saved run
            does not depend on how a later release sizes them.
        extras: Whether numerics get `features.numeric_features`, which the papers do not have.
    """

    model: Any

    def __init__(self, name: str, task: Task, settings: Mapping[str, Any], extras: bool) -> None:
        super().__init__()
        self.name, self.settings, self.extras = name, dict(settings), extras
        self.inputs = task.inputs
        self.scaler = Scaler(task.inputs)
        self.numerics = [each.name for each in task.inputs.channels if not each.is_wave] * extras
        # Where MAP defines the label, the other levels mostly tell which patient it is.
        shifts = task.needs_line and "map" in self.numerics
        self.shifted = [name for name in self.numerics if name != "map" and shifts]
        self.n_static = len(STATIC) + features.N_FEATURES * len(self.numerics)

    def forward(self, signals: Signals, static: Tensor) -> Tensor:
        return self.scaler.restore(self.model(*self.arguments(signals, static)))

    def arguments(self, signals: Signals, static: Tensor) -> tuple[Any, ...]:
        """What `model` is called with."""
        scaled, static = self.scaler(signals, static)
        for name in self.shifted if self.training else ():
            scaled[name] += torch.randn_like(static[:, :1])
        for group in self._by_length(scaled, self.numerics):
            static = torch.cat([static, features.numeric_features(group, 1)[..., 0]], 1)
        return self._arrange(scaled, static)

    def describe(self) -> dict[str, Any]:
        """What `rebuild` takes."""
        kind = {"own": isinstance(self, OwnNetwork), "extras": self.extras}
        return {"name": self.name, "settings": self.settings, **kind}

    def rescaled(self, slope: float, intercept: float) -> Self:
        """A copy whose outputs go through a straight line."""
        network = copy.deepcopy(self)
        network.scaler.output_scale.mul_(slope)
        network.scaler.output_offset.mul_(slope).add_(intercept)
        return network

    def _arrange(self, signals: Signals, static: Tensor) -> tuple[Any, ...]:
        raise NotImplementedError

    def _by_length(self, signals: Signals, names: list[str]) -> list[Tensor]:
        """Some channels as one `[B, C, L]` for each length."""
        groups: dict[int, list[Tensor]] = {}
        for name in names:
            groups.setdefault(self.inputs.lengths[name], []).append(signals[name])
        return [torch.stack(group, 1) for group in groups.values()]

    def _stacked(self, signals: Signals) -> Tensor:
        """`[B, C, L]` without gaps. Slower channels are stretched to the fastest."""
        parts = [
            signals[each.name].nan_to_num()[:, None]
            if each.is_wave
            else features.held(signals[each.name])[:, None]
            for each in self.inputs.channels
            if each.name not in self.numerics
        ]
        parts += map(features.numeric_features, self._by_length(signals, self.numerics))
        length = max(self.inputs.lengths.values())
        return torch.cat([features.stretched(part, length) for part in parts], 1)


class AttentionStudyNetwork(Network):
    """VGG, ResNet or Inception, with or without attention, or the transformer."""

    def __init__(self, name: str, task: Task, settings: Mapping[str, Any], extras: bool) -> None:
        super().__init__(name, task, settings, extras)
        trunk, _, attention = name.partition("-")
        length = max(self.inputs.lengths.values())
        if length > _LONGEST_WAVEFORM:
            raise ValueError(
                f"{name} takes windows of up to {_LONGEST_WAVEFORM:,} samples, and these have "
                f"{length:,}; shorten the window, lower the rate, or use mvha"
            )
        if trunk == "resnet" and length < 120:  # Its later levels would have too few positions.
            self.settings.setdefault("depth", 2 if length < 60 else 4)
        channels = len(self.inputs.channels) + (features.N_FEATURES - 1) * len(self.numerics)
        self.model = models.create(
            trunk,
            attention or None,
            in_channels=channels,
            length=length,
            n_static=self.n_static,
            n_outputs=1,
            **self.settings,
        )

    def _arrange(self, signals: Signals, static: Tensor) -> tuple[Any, ...]:
        return self._stacked(signals), static


class MVHANetwork(Network):
    """MVHA or one of its baselines. Without `extras` it has no static inputs, as in the paper."""

    def __init__(self, name: str, task: Task, settings: Mapping[str, Any], extras: bool) -> None:
        super().__init__(name, task, settings, extras)
        lengths = self.inputs.lengths.values()
        # The paper's 15 segments, or as many as leave each a whole number of at least 5 samples.
        fitting = (n for n in range(15, 1, -1) if all(x % n == 0 and x >= 5 * n for x in lengths))
        n_segments = self.settings.setdefault("n_segments", next(fitting, 1))
        self.model = models.MVHA.variant(
            name,
            {each.name: each.rate for each in self.inputs.channels},
            segment_seconds=self.inputs.window / max(n_segments, 1),
            n_static=self.n_static * extras,
            n_outputs=1,
            **self.settings,
        )

    def _arrange(self, signals: Signals, static: Tensor) -> tuple[Any, ...]:
        return signals, static if self.extras else None


class SVARNetwork(Network):
    """The SVAR-CNN. Each window is detrended and smoothed by itself, so nothing later enters."""

    def __init__(self, name: str, task: Task, settings: Mapping[str, Any], extras: bool) -> None:
        super().__init__(name, task, settings, extras)
        length, *others = set(self.inputs.lengths.values())
        if others:
            raise ValueError(f"{name} needs all channels at one rate, but they are {self.inputs}")
        self.settings = {"n_modes": 20, "order": 3, "last": min(length, 480)} | self.settings
        if length <= self.settings["order"] + 1:
            raise ValueError(f"a window of {length} samples is too short for {name}'s order")
        self.model = models.EndToEndSVARCNN(
            len(self.inputs.channels), n_static=self.n_static * extras, **self.settings
        )

    def _arrange(self, signals: Signals, static: Tensor) -> tuple[Any, ...]:
        series = features.detrended(torch.stack(list(signals.values()), 1))
        return series, static if self.extras else None


class OwnNetwork(Network):
    """A copy of a user's module, called as `module(x)` or, if it can be, `module(x, static)`.

    `x` is `[B, C, L]` without gaps. An `MVHA` gets its dict of channels.
    """

    def __init__(self, module: nn.Module, task: Task) -> None:
        super().__init__(type(module).__name__, task, {}, extras=False)
        if not any(weight.requires_grad for weight in module.parameters()):
            raise ValueError(f"{self.name} has no weights to train")
        self.model = copy.deepcopy(module)
        parameters = inspect.signature(module.forward).parameters.values()
        n_inputs = sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
        self.takes_static = n_inputs > 1 and getattr(module, "n_static", 1) > 0

    def forward(self, signals: Signals, static: Tensor) -> Tensor:
        outputs = self.model(*self.arguments(signals, static))
        if not isinstance(outputs, Tensor) or outputs.shape not in {(n := len(static),), (n, 1)}:
            got = list(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise ValueError(f"{self.name} must return one logit or value a window, got {got}")
        return self.scaler.restore(outputs.flatten())

    def _arrange(self, signals: Signals, static: Tensor) -> tuple[Any, ...]:
        x = signals if isinstance(self.model, models.MVHA) else self._stacked(signals)
        return (x, static) if self.takes_static else (x,)


def create_network(
    model: str | nn.Module, task: Task, settings: Mapping[str, Any], extras: bool = True
) -> Network:
    """An untrained network for a task's inputs."""
    if isinstance(model, nn.Module):
        if settings:
            raise ValueError("settings are for the models that have a name, not for your own")
        return OwnNetwork(model, task)
    name = checked_name(model)
    kinds = {SVAR_CNN: SVARNetwork, **dict.fromkeys(MVHA_NAMES, MVHANetwork)}
    kind = kinds.get(name, AttentionStudyNetwork)
    try:
        return kind(name, task, settings, extras)
    except TypeError as error:
        raise ValueError(f"{name} cannot take the settings {dict(settings)}: {error}") from None


def rebuild(described: Mapping[str, Any], task: Task, module: nn.Module | None) -> Network:
    """An untrained network like the one that `Network.describe` described."""
    if described["own"] and module is None:
        raise ValueError(
            f"this run is of your own {described['name']}, and no code is saved; from Python, "
            f"open it with Predictor.load(run, module={described['name']}(...))"
        )
    model = module if described["own"] and module is not None else described["name"]
    return create_network(model, task, described["settings"], described["extras"])
