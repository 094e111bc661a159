"""An arterial wave of any mean and pulse, for the readers' benchmark and tests."""

import numpy as np


def simulated_pressure(
    seconds: float, rate: float = 125, mean: float = 85, pulse: float = 40, beats: float = 72
) -> np.ndarray:
    """A simulated arterial wave in mmHg, with a little noise."""
    phase = 2 * np.pi * beats / 60 * np.arange(round(seconds * rate)) / rate
    shape = np.sin(phase) + 0.4 * np.sin(2 * phase)
    return mean + pulse * shape / 2.42 + np.random.default_rng(0).normal(0, 0.3, len(phase))
