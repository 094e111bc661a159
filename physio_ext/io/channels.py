"""What a source's channel name means: its standard name, its unit and whether zero is a reading."""

import re
from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

Aliases = Mapping[str, str | None]

# Standard name: (usual unit, other spellings). Of two spellings in one record, the earlier wins.
_WAVES = {
    "ecg": ("mV", "II, ECG II, SNUADC/ECG_II, MLII, EKG"),
    "ppg": ("", "Pleth, SNUADC/PLETH"),
    "abp": ("mmHg", "ART, SNUADC/ART"),
    "resp": ("", ""),
}
_NUMERICS = {
    "map": (
        "mmHg",
        "ABP Mean, ABPm, ART Mean, ARTm, ART MBP, Solar8000/ART_MBP, Mean Arterial Pressure",
    ),
    "sbp": ("mmHg", "ABP Sys, ABPs, SysABP, ART Sys, ARTs, ART SBP, Solar8000/ART_SBP"),
    "dbp": ("mmHg", "ABP Dias, ABPd, DiasABP, ART Dias, ARTd, ART DBP, Solar8000/ART_DBP"),
    "nibp_map": ("mmHg", "NBP Mean, NBPm, NIBP Mean, NIMAP, NIBP MBP, Solar8000/NIBP_MBP"),
    "nibp_sbp": ("mmHg", "NBP Sys, NBPs, NIBP Sys, NISysABP, Solar8000/NIBP_SBP"),
    "nibp_dbp": ("mmHg", "NBP Dias, NBPd, NIBP Dias, NIDiasABP, Solar8000/NIBP_DBP"),
    "hr": ("/min", "Heart Rate, Solar8000/HR"),
    "pulse": ("/min", "Pulse Rate, Pulse (SpO2), PLETH HR, Solar8000/PLETH_HR"),
    "resp_rate": ("/min", "Respiratory Rate, RR, Solar8000/RR"),
    "spo2": ("%", "%SpO2, PLETH SpO2, Solar8000/PLETH_SPO2"),
    "co": ("L/min", "Cardiac Output, Vigilance/CO, EV1000/CO, Vigileo/CO, CardioQ/CO"),
    "temp": ("", "Temperature"),
}
_STANDARD = _WAVES | _NUMERICS

ALIASES: Mapping[str, str] = MappingProxyType(
    {
        spelling: name
        for name, (_, spellings) in _STANDARD.items()
        for spelling in (name, *filter(None, spellings.split(", ")))
    }
)

# Round brackets count only around a known unit: "MAP (cuff)" is not MAP.
_NAME_AND_UNIT = re.compile(
    r"(.+?)\s*(?:\[([^\]]*)\]|\((mm ?Hg|kPa|[br]pm|1?/min|L/min|%|[mu]V|m?s|°?[CF])\))",
    re.IGNORECASE,
)


def fold(name: str) -> str:
    """The form in which names are compared: without case, spaces, `_`, `-` or `.`."""
    return re.sub(r"[\s_.-]", "", name).casefold()


_RANKED = {fold(spelling): (name, rank) for rank, (spelling, name) in enumerate(ALIASES.items())}


class Channel(NamedTuple):
    """The meaning of a source name. `name` is None if it has no alias; a lower `rank` wins."""

    name: str | None
    unit: str
    rank: int

    @property
    def zero_is_missing(self) -> bool:
        """Monitors write 0 for a numeric that they could not measure."""
        return self.name in _NUMERICS


def describe(source_name: str, is_wave: bool = False, aliases: Aliases | None = None) -> Channel:
    """Look up a whole source name, first in `aliases` and then in `ALIASES`."""
    return _describe(source_name, is_wave, tuple(aliases.items()) if aliases else ())


@lru_cache(maxsize=4096)
def _describe(
    source_name: str, is_wave: bool, aliases: tuple[tuple[str, str | None], ...]
) -> Channel:
    match = _NAME_AND_UNIT.fullmatch(source_name)
    label, unit = (match[1], match[2] or match[3] or "") if match else (source_name, "")
    name, rank = _RANKED.get(fold(label), (None, len(_RANKED)))
    if name == "resp" and not is_wave:  # Monitors call both the wave and its rate RESP.
        name = "resp_rate"
    if name == "resp_rate" and unit.lower() in ("s", "ms"):  # The ECG's RR interval.
        name = None
    for spelling, target in aliases:
        if fold(spelling) in (fold(source_name), fold(label)):
            name, rank = target, -1
    return Channel(name, unit or _STANDARD.get(name or "", ("", ""))[0], rank)
