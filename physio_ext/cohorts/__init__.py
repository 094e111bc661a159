"""From records to labelled series, split by patient; and simulated ones."""

from physio_ext.cohorts.detrending import detrend_and_fill
from physio_ext.cohorts.from_records import PLAUSIBLE, series_from_records
from physio_ext.cohorts.series import SeriesCohort
from physio_ext.cohorts.simulated_map import simulate_map
from physio_ext.cohorts.splits import patient_folds, patient_holdout

__all__ = [
    "PLAUSIBLE",
    "SeriesCohort",
    "detrend_and_fill",
    "patient_folds",
    "patient_holdout",
    "series_from_records",
    "simulate_map",
]
