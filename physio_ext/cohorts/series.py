"""Whole series with one outcome each."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from physio_ext.cohorts.cohort import Cohort

#: Two values lie on their own trend, so a channel says nothing with fewer than three.
MIN_VALUES = 3


class SeriesCohort:
    """Regularly sampled series, each with a binary outcome, checked once on the way in.

    Args:
        series: ``[T_i]`` or ``[T_i, D]`` arrays, or one ``[B, T]`` or ``[B, T, D]``. NaN is a gap.
        outcomes: 0 or 1 for each series.
        acuity: A severity score for each series, NaN where unknown.
        patients: A patient id for each series. By default every series is another patient.
        names: A name for each series. By default, its position.
        acuity_name: What outputs call the score.
        step: Seconds between samples, if known.
        excluded: The reason for leaving out each record that is not among the series.
        source: One line on where the series come from, for the report.
        protocol: That of the stored cohort that they come from, which every output then names.
        simulated: Whether every output must say that the patients are not real.
    """

    def __init__(
        self,
        series: Iterable[ArrayLike],
        outcomes: ArrayLike,
        *,
        acuity: ArrayLike | None = None,
        patients: ArrayLike | None = None,
        names: ArrayLike | None = None,
        acuity_name: str = "Acuity score",
        step: float | None = None,
        excluded: Mapping[str, str] | None = None,
        source: str = "",
        protocol: str | None = None,
        simulated: bool = False,
    ) -> None:
        self.series = [_checked_series(values, f"series[{i}]") for i, values in enumerate(series)]
        if not self.series:
            raise ValueError("series is empty")
        widths = sorted({values.shape[1] for values in self.series})
        if len(widths) > 1:
            raise ValueError(f"series must all have the same number of channels, got {widths}")

        labels = self._numbers(outcomes, "outcomes")
        if (wrong := labels[~np.isin(labels, (0, 1))]).size:
            raise ValueError(f"outcomes must be 0 or 1, got {wrong[0]:g}")
        self.outcomes = labels.astype(np.int64)
        self.acuity = None if acuity is None else self._numbers(acuity, "acuity")
        positions = np.arange(len(self))
        self.names = self._ids(positions if names is None else names, "names")
        self.patients = self._ids(positions if patients is None else patients, "patients")
        self.acuity_name = acuity_name
        self.step = step
        self.excluded = dict(excluded or {})
        self.source = source
        self.protocol = protocol
        self.simulated = simulated

    @classmethod
    def from_store(cls, cohort: Cohort) -> Self:
        """A mortality cohort's windows, each from its first step with a value to its last."""
        rates = {channel.rate for channel in cohort.inputs.channels}
        if cohort.task.name != "mortality" or len(rates) > 1:
            raise ValueError(
                f"a mortality cohort with all channels at one rate is needed, not: {cohort.task}"
            )
        cohort.verify()
        (signals, _), outcomes = cohort.batch(slice(None))
        series = []
        for values in np.stack(list(signals.values()), 2):
            first, last = np.flatnonzero(~np.isnan(values).all(1))[[0, -1]]
            series.append(values[first : last + 1])
        records = cohort.records
        return cls(
            series,
            outcomes,
            acuity=records["acuity"] if cohort.acuity_name else None,
            patients=records["patient"],
            names=records.index,
            acuity_name=cohort.acuity_name,
            step=1 / rates.pop(),
            excluded=cohort.excluded.set_index("record")["reason"].to_dict(),
            source=" ".join([f"{cohort.task}.", *cohort.notes]).removesuffix("."),
            protocol=cohort.task.protocol,
            simulated=cohort.simulated,
        )

    def __len__(self) -> int:
        return len(self.series)

    @property
    def attrition(self) -> dict[str, int]:
        """How many records were left out for each reason."""
        return dict(Counter(self.excluded.values()))

    def _column(self, values: Any, name: str) -> pd.Series:
        if np.shape(values) != (len(self),):
            raise ValueError(
                f"{name} must have one value for each of the {len(self)} series, "
                f"got shape {list(np.shape(values))}"
            )
        return pd.Series(np.asarray(values, dtype=object))

    def _numbers(self, values: ArrayLike, name: str) -> np.ndarray:
        return _as_numbers(self._column(values, name), name).to_numpy()

    def _ids(self, values: ArrayLike, name: str) -> np.ndarray:
        column = self._column(values, name)
        if column.isna().any():
            raise ValueError(f"{name} is missing for series[{column.isna().argmax()}]")
        return column.to_numpy(dtype=str)


def _as_numbers(column: pd.Series, name: str) -> pd.Series:
    """``column`` as floats, NaN where missing. Text or infinity is an error that names it."""
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    if (wrong := column[column.notna() & ~np.isfinite(numbers)]).size:
        raise ValueError(f"{name} must hold finite numbers, got {str(wrong.iloc[0])!r}")
    return numbers


def _checked_series(values: ArrayLike, name: str) -> np.ndarray:
    array = np.asarray(values, dtype=np.float64)
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"{name} must be [T] or [T, D] and not empty, got {list(array.shape)}")
    array = array.reshape(len(array), -1)
    if np.isinf(array).any():
        raise ValueError(f"{name} holds an infinity; mark gaps with NaN")
    if (~np.isnan(array)).sum(0).min() < MIN_VALUES:
        raise ValueError(f"{name} needs at least {MIN_VALUES} values in every channel")
    return array
