"""Simulated minute-by-minute mean arterial pressure, with outcomes."""

import numpy as np

from physio_ext.cohorts.series import SeriesCohort

# Three kinds of dynamics: drifting, oscillating and erratic.
_COEFFICIENTS = np.array([[0.9, 0.0], [1.1, -0.8], [-0.3, 0.0]])
_NOISE_MMHG = np.array([0.6, 2.0, 5.0])
_ERRATIC = 2
_MEAN_MINUTES_IN_MODE = 12


def simulate_map(
    n_patients: int = 453,
    n_minutes: int = 1440,
    *,
    mortality: float = 0.15,
    spread: float = 1.0,
    occupancy_effect: float = 0.25,
    order_effect: float = 1.5,
    seed: int = 0,
) -> SeriesCohort:
    """Patients whose pressure cycles through three autoregressive modes.

    Each has a level, a trend, a gap of up to 5% of the series, and an acuity score that is unknown
    for one in twenty. The effects are planted to exercise the study; they are not physiology.

    Args:
        n_patients: The number of series.
        n_minutes: The length of each.
        mortality: The share of patients who die.
        spread: The standard deviation of severity, whose mean is 1 in those who die and else -1.
        occupancy_effect: How much severity lengthens spells in the erratic mode (a log ratio).
        order_effect: How much severity reverses the cycle (log odds). This leaves the time spent
            in each mode unchanged.
        seed: Fixes every draw.
    """
    if n_patients < 1 or n_minutes < 20:
        raise ValueError("n_patients must be at least 1 and n_minutes at least 20")
    if not 0 <= mortality <= 1:
        raise ValueError(f"mortality must be between 0 and 1, got {mortality}")
    rng = np.random.default_rng(seed)
    died = rng.permutation(n_patients) < round(mortality * n_patients)
    severity = rng.normal(np.where(died, 1.0, -1.0), spread)
    pressure = switching_pressure(severity, n_minutes, rng, occupancy_effect, order_effect)

    minutes = np.arange(n_minutes)
    pressure += rng.normal(80, 8, (n_patients, 1))
    pressure += rng.normal(0, 5, (n_patients, 1)) * minutes / n_minutes
    gap_start = rng.integers(n_minutes, size=(n_patients, 1))
    gap_stop = gap_start + rng.integers(n_minutes // 20 + 1, size=(n_patients, 1))
    pressure[(gap_start <= minutes) & (minutes < gap_stop)] = np.nan

    return SeriesCohort(
        pressure,
        died,
        acuity=acuity_scores(severity, rng),
        names=[f"simulated-{i + 1}" for i in range(n_patients)],
        step=60.0,
        source=f"{n_minutes} minutes of mean arterial pressure a patient",
        simulated=True,
    )


def switching_pressure(
    severity: np.ndarray,
    n_minutes: int,
    rng: np.random.Generator,
    occupancy_effect: float,
    order_effect: float,
) -> np.ndarray:
    """Each patient's departures from their own level, as `[patients, minutes]` in mmHg."""
    from scipy.special import expit

    n_patients = len(severity)
    p_reverse = expit(order_effect * severity)
    erratic_minutes = _MEAN_MINUTES_IN_MODE * np.exp(
        occupancy_effect * (severity + rng.normal(size=n_patients))
    )

    mode = rng.integers(3, size=n_patients)
    lags = np.zeros((n_patients, 2))
    pressure = np.empty((n_patients, n_minutes))
    for minute in range(n_minutes):
        spell = np.where(mode == _ERRATIC, erratic_minutes, _MEAN_MINUTES_IN_MODE)
        leaves = rng.random(n_patients) < 1 / spell
        mode = (mode + leaves * np.where(rng.random(n_patients) < p_reverse, -1, 1)) % 3
        pressure[:, minute] = rng.normal((_COEFFICIENTS[mode] * lags).sum(1), _NOISE_MMHG[mode])
        lags = np.column_stack([pressure[:, minute], lags[:, 0]])
    return pressure


def acuity_scores(severity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A noisy score of severity, unknown for one in twenty."""
    acuity = np.rint(rng.normal(15 + 1.5 * severity, 4)).clip(0)
    acuity[rng.random(len(severity)) < 0.05] = np.nan
    return acuity
