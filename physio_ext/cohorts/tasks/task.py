"""What the four tasks share."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np

from physio_ext.cohorts.durations import Duration, seconds
from physio_ext.cohorts.facts import Facts
from physio_ext.cohorts.inputs import PLAUSIBLE, Inputs, Limits, parse_channels, standard_name
from physio_ext.cohorts.pressure import Readings
from physio_ext.io import Record
from physio_ext.io.channels import WAVES
from physio_ext.io.resampling import SLACK

PROTOCOLS = ("prospective", "paper")
MAX_WINDOWS = 2**24  # Of one record: a year at one every 2 s.
#: The attention study's range checks. Its PPG must be above zero.
WAVE_LIMITS: Limits = {"ecg": (-2, 4.5), "ppg": (1e-30, math.inf)}


@dataclass
class Labels:
    """A record's prediction times and their labels.

    `filters` holds, for each reason to leave a time out, which times it applies to. `events` are
    the onsets that alarms are to catch.
    """

    times: np.ndarray
    values: np.ndarray
    filters: dict[str, np.ndarray] = field(default_factory=dict)
    events: np.ndarray = field(default_factory=lambda: np.empty(0))
    device: str = ""


@dataclass(frozen=True, kw_only=True)
class Task:
    """What is predicted, from which inputs, every `stride` seconds or, without one, once."""

    name: ClassVar[str]
    is_regression: ClassVar[bool] = False
    default_channels: ClassVar[tuple[str, ...]]
    default_rate: ClassVar[float] = 100.0
    wave_limits: ClassVar[Limits] = {}
    paper_imputation: ClassVar[str | None] = None
    not_in_paper: ClassVar[tuple[str, ...]] = ()  #: options for which that protocol has no use
    label_channels: ClassVar[tuple[str, ...]] = ()  #: which a record must have
    needs_line: ClassVar[bool] = False  #: whether labels come from the arterial line

    inputs: Inputs
    protocol: str = "prospective"
    stride: float | None = 60.0

    @classmethod
    def create(
        cls,
        *,
        channels: str | Sequence[str] | None = None,
        window: Duration | None = None,
        rate: float | None = None,
        step: Duration | None = None,
        min_valid: float | str | None = None,
        plausible: Limits | None = None,
        mask: bool | None = None,
        protocol: str | None = None,
        **own: Any,
    ) -> Self:
        """The task from a user's options, of which None takes the default."""
        protocol = PROTOCOLS[0] if protocol is None else protocol
        if protocol not in PROTOCOLS:
            raise ValueError(f"protocol must be 'prospective' or 'paper', got {protocol!r}")
        plausible = {standard_name(name): limits for name, limits in (plausible or {}).items()}
        parsed = parse_channels(
            cls.default_channels if channels is None else channels,
            cls.default_rate if rate is None else rate,
            None if step is None else seconds(step, "step"),
            {**PLAUSIBLE, **cls.wave_limits, **plausible},
        )
        if unused := plausible.keys() - {s.name for each in parsed for s in each.sources}:
            raise ValueError(f"plausible names {min(unused)!r}, which is not among the channels")
        has_waves = any(channel.is_wave for channel in parsed)
        if rate is not None and not any(c.name in WAVES and c.rate == rate for c in parsed):
            raise ValueError("rate is for waves, and no channel takes it; numerics take step")
        if step is not None and all(channel.is_wave for channel in parsed):
            raise ValueError("step is for numerics, and every channel is a wave; waves take rate")
        length = cls.default_window(has_waves) if window is None else seconds(window, "window")
        share = cls.default_share(length) if min_valid is None else _share(min_valid, length)
        imputation = cls.paper_imputation if protocol == "paper" else None
        inputs = Inputs(parsed, length, share, mask is None or bool(mask), imputation)

        known = {each.name: each for each in fields(cls) if each.init}
        settings: dict[str, Any] = {}
        for name, value in own.items():
            if value is None:
                continue
            if name not in known or name == "inputs":
                raise ValueError(f"the {cls.name} task has no option {name!r}")
            if protocol == "paper" and name in cls.not_in_paper:
                raise ValueError(f"the paper's {cls.name} protocol has no option {name!r}")
            settings[name] = known[name].metadata.get("parse", seconds)(value, name)
        return cls(inputs=inputs, protocol=protocol, **settings)

    @classmethod
    def default_window(cls, has_waves: bool) -> float:
        return 20.0 if has_waves else 1800.0

    @classmethod
    def default_share(cls, window: float) -> float:
        return 0.8

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}

    def grid(self, duration: float, origin: float = 0.0) -> np.ndarray:
        """The prediction times of a record. `origin` is where its stay starts, if that is known."""
        assert self.stride is not None
        first = math.ceil(self.inputs.earliest / self.stride - SLACK)
        end = math.floor(duration / self.stride + SLACK) + 1
        if end - first > MAX_WINDOWS:
            raise ValueError(
                f"{end - first:,} prediction times are over the limit of {MAX_WINDOWS:,} a record; "
                "raise stride"
            )
        return np.arange(first, end) * self.stride

    def unlabelled(self, facts: Facts) -> str | None:
        """Why a record cannot be labelled, if that is known without reading it."""
        return None

    def last_time(self, facts: Facts) -> float | None:
        """The time after which nothing of a record is needed, if there is one."""
        return None

    def label(self, record: Record, facts: Facts, pressure: Readings) -> Labels:
        raise NotImplementedError

    def keep(self, usable: np.ndarray) -> np.ndarray:
        """Which of the usable windows to keep."""
        return usable

    def stretches(self, times: np.ndarray) -> list[tuple[float, float]]:
        """The end and the length of each stretch that a paper's imputation fills at once."""
        return [(time, self.inputs.window) for time in times]

    @property
    def outcome(self) -> str:
        """What is predicted, in words."""
        raise NotImplementedError

    def __str__(self) -> str:
        return f"{self.outcome}, from {self.inputs} ({self.protocol} protocol)"


def duration_or_zero(default: float) -> Any:
    """A field of seconds that may be zero."""
    return field(default=default, metadata={"parse": lambda x, name: seconds(x, name, zero=True)})


def within(events: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """How many sorted events lie in each `(start, stop]`."""
    return events.searchsorted(stops + SLACK, "right") - events.searchsorted(
        starts + SLACK, "right"
    )


def _share(min_valid: float | str, window: float) -> float:
    if not isinstance(min_valid, str):
        return float(min_valid)
    if min_valid.rstrip("%").replace(".", "", 1).isdecimal():
        return float(min_valid.rstrip("%")) / (100 if min_valid.endswith("%") else 1)
    return seconds(min_valid, "min_valid") / window
