"""From recordings to labelled windows, stored and split by patient; and simulated patients."""

from physio_ext.cohorts.building import build
from physio_ext.cohorts.cohort import Cohort, Split
from physio_ext.cohorts.imputation import detrend_and_fill
from physio_ext.cohorts.inputs import PLAUSIBLE, STATIC
from physio_ext.cohorts.series import SeriesCohort
from physio_ext.cohorts.simulated_map import simulate_map
from physio_ext.cohorts.simulator import Simulation, simulate_recordings
from physio_ext.cohorts.splits import patient_folds, patient_holdout

__all__ = [
    "PLAUSIBLE",
    "STATIC",
    "Cohort",
    "SeriesCohort",
    "Simulation",
    "Split",
    "build",
    "detrend_and_fill",
    "patient_folds",
    "patient_holdout",
    "simulate_map",
    "simulate_recordings",
]
