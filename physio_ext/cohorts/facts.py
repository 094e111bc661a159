"""What the clinical tables say about one record."""

from dataclasses import dataclass
from math import nan


@dataclass(frozen=True)
class Facts:
    """NaN is unknown, and times are seconds on the record's clock."""

    patient: str | None = None
    age: float = nan
    male: float = nan
    height: float = nan
    weight: float = nan
    acuity: float = nan
    died: float = nan
    death: float = nan
    stay_start: float = nan
    stay_end: float = nan
    drugs: tuple[float, ...] | None = None  #: when one was started or pushed; None if uncharted
    unlinked: str | None = None  #: why the record has no stay, if stays were given
