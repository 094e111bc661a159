"""Each channel's scale, measured so that artefacts and flat lines do not move it."""

from typing import NamedTuple

import numpy as np

_SAMPLED_STEPS = 20_000


class Scales(NamedTuple):
    unit: (
        np.ndarray
    )  # [D]: the typical change in a step, the upper quartile of those that are not 0
    level: np.ndarray  # [D]: the median
    resolution: np.ndarray  # [D]: the step to which values were rounded, or 0


def measure(arrays: list[np.ndarray]) -> Scales:
    """The scales of series [T_i,D]."""
    channels = [_measure([a[:, d] for a in arrays]) for d in range(arrays[0].shape[1])]
    return Scales(*np.array(channels, np.float64).T)


@np.errstate(invalid="ignore", over="ignore")  # `Batches` refuses infinities
def _measure(series: list[np.ndarray]) -> tuple[float, float, float]:
    stride = sum(map(len, series)) // _SAMPLED_STEPS + 1
    for step in dict.fromkeys((stride, 1)):  # every step, if a sample finds too little
        first, second, third = (
            np.concatenate([y[lag:][: max(len(y) - 2, 0) : step] for y in series], dtype=np.float64)
            for lag in range(3)
        )
        changes = np.abs(second - first)
        moving = np.isfinite(changes) & (changes > 0)
        if moving.sum() >= 100:
            break
    if moving.any():
        unit = np.quantile(changes[moving], 0.75)
        bends = np.abs(first - 2 * second + third)
        return unit, np.median(second[moving]), _resolution(bends[bends > unit / 1000])
    values = np.concatenate([y[np.isfinite(y)] for y in series])
    return np.abs(values).max(initial=0) or 1, np.median(values) if len(values) else 0, 0


def _resolution(bends: np.ndarray) -> float:
    """The grid on which most small second differences lie. Detrending leaves those unchanged."""
    bends = np.sort(bends)
    for share in (0.01, 0.1, 0.3) if len(bends) >= 50 else ():
        candidate = bends[int(share * len(bends))]
        multiples = bends[bends < 20.5 * candidate] / candidate
        if len(multiples) >= 50 and np.mean(np.abs(multiples - multiples.round()) < 0.02) > 0.7:
            return candidate
    return 0
