"""Who each simulated patient is, and what happens when. Times are seconds into the record."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count
from typing import NamedTuple

import numpy as np

from physio_ext.cohorts.simulated_map import acuity_scores

MORTALITY = 0.3
LINE_FAULTS = ("dead_line", "flat_line", "flush")
INFUSED, PUSHED = ("norepinephrine", "phenylephrine", "dopamine"), ("hydralazine", "adenosine")
INFUSION_SECONDS = 1200

_GOLDEN = 0.6180339887
_MINUTES_AN_EPISODE, _MINUTES_A_DECOY, _MINUTES_A_DIP, _MINUTES_AN_ARTEFACT = 60, 80, 90, 30
_QUIET_MINUTES = 10  # Before an episode.


class Span(NamedTuple):
    start: int
    stop: int


class Artefact(NamedTuple):
    start: int
    stop: int
    kind: str


class Dose(NamedTuple):
    time: int
    drug: str


@dataclass(frozen=True)
class Patient:
    number: int  # From zero.
    age: int
    male: bool
    height: float
    weight: float
    died: bool
    severity: float
    acuity: float

    @property
    def id(self) -> str:
        return str(10001 + self.number)

    @property
    def sex(self) -> str:
        return "M" if self.male else "F"

    @property
    def surface_area(self) -> float:
        """In square metres, by Du Bois's formula."""
        return 0.007184 * self.height**0.725 * self.weight**0.425


@dataclass(frozen=True)
class Case:
    """One recording of a patient."""

    number: int  # From zero.
    patient: Patient
    seed: tuple[int, ...]
    start: datetime
    duration: int
    stay: Span
    episodes: list[Span]
    dips: list[Span]
    decoys: list[Span]  # The pressure sinks as if towards an episode, and recovers.
    injections: list[list[Dose]]
    artefacts: list[Artefact]


def draw_patient(seed: int, number: int) -> Patient:
    """The same patient, however many others there are."""
    rng = np.random.default_rng([seed, 1, number])
    # Evenly spread deaths give even a handful of patients both outcomes.
    died = (np.random.default_rng(seed).random() + number * _GOLDEN) % 1 < MORTALITY
    severity = rng.normal(1 if died else -1, size=1)
    male = rng.random() < 0.55
    height = round(rng.normal(174 if male else 161, 7), 1)
    weight = round(float(np.clip(rng.normal(25, 3.5), 17, 38)) * (height / 100) ** 2, 1)
    age = int(np.clip(rng.normal(62, 14), 19, 88))
    acuity = acuity_scores(severity, rng).item()
    return Patient(number, age, male, height, weight, died, severity.item(), acuity)


def draw_case(seed: int, number: int, patient: Patient, minutes: int, artefacts: bool) -> Case:
    rng = np.random.default_rng([seed, 2, number])
    # Never on a whole minute, and far enough from one for the numerics to start in the same.
    second = int(rng.integers(20, 40))
    start = datetime(2150, 1, 1) + timedelta(minutes=int(rng.integers(10**7)), seconds=second)
    arrival = int(rng.integers(30, 240) * rng.choice([-1, 1]))
    stay = Span(arrival, 60 * minutes + int(rng.integers(3600, 36000)))
    diary = _Diary(minutes, rng)

    episodes, decoys, dips, faults = [], [], [], []
    for _ in range(0 if number % 5 == 3 else diary.how_many(_MINUTES_AN_EPISODE)):
        episodes += diary.book(10 * rng.integers(18, 48) + 2, before=_QUIET_MINUTES, after=3)
    for _ in range(diary.how_many(_MINUTES_A_DECOY)):
        decoys += diary.book(rng.integers(120, 420), before=6, after=1)
    for _ in range(diary.how_many(_MINUTES_A_DIP)):
        dips += diary.book(10 * rng.integers(1, 4) + 2, before=1, after=1)
    injections = [] if number % 5 == 4 else _injections(number, minutes, second, rng)
    # Drawn last, so that the patient is the same without them.
    for index in range(2 + minutes // _MINUTES_AN_ARTEFACT if artefacts else 0):
        kinds = (*LINE_FAULTS, "lead_off", "gap", "probe_off")
        kind = kinds[4 + index if index < 2 else (number + index) % len(kinds)]
        seconds = rng.integers(10, 25) if kind == "flush" else rng.integers(60, 120)
        faults += [Artefact(*span, kind) for span in diary.book(seconds, before=0, after=1)]
    return Case(
        number, patient, (seed, 3, number), start, 60 * minutes, stay,
        sorted(episodes), sorted(dips), sorted(decoys), injections, sorted(faults),
    )  # fmt: skip


class _Diary:
    """Hands out stretches of a record that do not overlap."""

    def __init__(self, minutes: int, rng: np.random.Generator) -> None:
        self._taken = np.arange(minutes) == 0
        self._rng = rng

    def how_many(self, minutes_each: int) -> int:
        return int(len(self._taken) / minutes_each + self._rng.random())

    def book(self, seconds: int | np.integer, before: int, after: int) -> list[Span]:
        """A span with some free minutes on either side, or none if the record is full."""
        # Even seconds, where a monitor has a reading, but off any usual grid of predictions.
        offset = 10 * int(self._rng.integers(6)) + 4
        length = before + (offset + int(seconds)) // 60 + 1 + after
        taken = np.concatenate([[0], self._taken.cumsum()])
        free = np.flatnonzero(taken[length:] == taken[:-length])
        if not len(free):
            return []
        first = int(self._rng.choice(free))
        self._taken[first : first + length] = True
        start = 60 * (first + before) + offset
        return [Span(start, start + int(seconds))]


def _injections(
    number: int, minutes: int, second: int, rng: np.random.Generator
) -> list[list[Dose]]:
    """By turns an infusion with a bolus a minute later, a bolus, and an infusion."""
    groups = []
    minute = int(rng.integers(min(26, minutes - 4), min(70, minutes - 3)))
    for turn in count(number):
        if minute >= minutes - 2:
            break
        infused, pushed = str(rng.choice(INFUSED)), str(rng.choice(PUSHED))
        drugs = ([infused, pushed], [pushed], [infused])[turn % 3]
        groups.append([Dose(60 * (minute + i) - second, drug) for i, drug in enumerate(drugs)])
        minute += int(rng.integers(45, 120))  # Long after the last infusion has ended.
    return groups
