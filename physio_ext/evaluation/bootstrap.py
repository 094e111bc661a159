"""Intervals from resampling patients.

A resample is a number of copies of each patient, so a sum over its rows is a product of the
patients' sums with those numbers, and no row is ever copied. Statistics are arrays of *draws*,
``[1 + R]``: first the value on the patients as they are, then one value a resample. Two statistics
from the same resamples subtract to the draws of their paired difference.
"""

from dataclasses import dataclass
from typing import Self, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

N_RESAMPLES = 1000
#: With this many, under 1% of the resamples hold none of them.
MIN_PATIENTS = 5
UNVARYING = "there is no interval, because every resample gives this same value"


class Estimate(TypedDict):
    """A value and its 95% interval. ``reason`` says why any of them is ``None``."""

    value: float | None
    low: float | None
    high: float | None
    reason: str | None


@dataclass(frozen=True)
class Statistic:
    """Draws, with the reason why they give no interval or no value, if there is one."""

    draws: np.ndarray
    reason: str | None = None

    @classmethod
    def unknown(cls, reason: str) -> Self:
        return cls(np.array([np.nan]), reason)

    def __sub__(self, other: Self) -> "Statistic":
        return Statistic(self.draws - other.draws, self.reason or other.reason)

    def estimate(self) -> Estimate:
        """The percentile interval, over the resamples in which the statistic is defined."""
        value, resampled = float(self.draws[0]), self.draws[1:]
        if not np.isfinite(value):
            return Estimate(value=None, low=None, high=None, reason=self.reason or "undefined")
        defined = resampled[np.isfinite(resampled)]
        if self.reason or len(defined) <= 0.95 * len(resampled):
            reason = self.reason or "too few patients for an interval"
            return Estimate(value=value, low=None, high=None, reason=reason)
        # Six of six events caught is not certainly 100%.
        if np.ptp(defined) < 1e-12:
            return Estimate(value=value, low=None, high=None, reason=UNVARYING)
        low, high = np.quantile(defined, [0.025, 0.975]).tolist()
        return Estimate(value=value, low=low, high=high, reason=None)


@dataclass(frozen=True)
class Resamples:
    """Rows of patients, and how many copies of each patient each draw holds."""

    patients: np.ndarray  #: [N], each row's patient number
    copies: np.ndarray  #: [P, 1 + R]

    @classmethod
    def draw(cls, patients: ArrayLike, n_resamples: int = N_RESAMPLES, seed: int = 0) -> Self:
        """Draw the patients with replacement, whatever their outcomes."""
        numbers, names = pd.factorize(np.asarray(patients), use_na_sentinel=False)
        n, rng = len(names), np.random.default_rng(seed)
        copies = np.ones((n, 1 + n_resamples), np.float32)
        for column in copies.T[1:]:
            column[:] = np.bincount(rng.integers(n, size=n), minlength=n)
        return cls(numbers, copies)

    @classmethod
    def none(cls, n_rows: int) -> Self:
        """For values without intervals."""
        return cls(np.zeros(n_rows, int), np.ones((1, 1), np.float32))

    def __getitem__(self, rows: np.ndarray) -> "Resamples":
        """The same draws for some of the rows."""
        return Resamples(self.patients[rows], self.copies)

    @property
    def n_patients(self) -> int:
        return int(np.count_nonzero(np.bincount(self.patients)))

    def sum(self, values: ArrayLike = 1) -> np.ndarray:
        """The draws of the sum of ``values[N]``."""
        weights = np.broadcast_to(values, self.patients.shape)
        # Unlike matmul, einsum makes no float64 copy of the copies.
        return np.einsum("p,pr", np.bincount(self.patients, weights, len(self.copies)), self.copies)

    def count(self, groups: np.ndarray, n_groups: int) -> np.ndarray:
        """The draws ``[n_groups, 1 + R]`` of the number of rows in each of ``groups[N]``."""
        ones, shape = np.ones(len(groups), np.float32), (n_groups, len(self.copies))
        return (csr_array((ones, (groups, self.patients)), shape) @ self.copies).astype(float)

    def mean(self, values: np.ndarray, rows: str = "windows") -> Statistic:
        """The mean of ``values[N]``. ``rows`` says what they are, for a message."""
        if not len(values):
            return Statistic.unknown(f"there are no {rows}")
        return Statistic(ratio(self.sum(values), self.sum()), self.shortage(rows))

    def shortage(self, rows: str = "windows") -> str | None:
        """Why these rows are too few for an interval, if they are."""
        if self.n_patients >= MIN_PATIENTS:
            return None
        return f"too few patients for an interval: fewer than {MIN_PATIENTS} have {rows}"


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return above / np.where(below == 0, np.nan, below)
