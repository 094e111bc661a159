"""What a source's channel name means: its standard name, its unit and whether zero is a reading."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

Aliases = Mapping[str, str | None]

# Standard name: (usual unit, other spellings). Of two spellings in one record, the earlier wins.
_WAVES = {
    "ecg": ("mV", "II, ECG II, SNUADC/ECG_II, SNUADCM/ECG_II, Intellivue/ECG_II, MLII, EKG"),
    "ppg": ("", "Pleth, SNUADC/PLETH, SNUADCM/PLETH, Intellivue/PLETH"),
    "abp": (
        "mmHg",
        "ART, SNUADC/ART, SNUADCM/ART, Intellivue/ABP, Intellivue/ART, SNUADC/FEM, CardioQ/ABP",
    ),
    "resp": ("", "Intellivue/RESP"),
}
_NUMERICS = {
    "map": (
        "mmHg",
        "ABP Mean, ABPm, ART Mean, ARTm, ART MBP, Solar8000/ART_MBP, Mean Arterial Pressure, "
        "Intellivue/ABP_MEAN, Intellivue/ART_MEAN, Solar8000/FEM_MBP, EV1000/ART_MBP",
    ),
    "sbp": (
        "mmHg",
        "ABP Sys, ABPs, SysABP, ART Sys, ARTs, ART SBP, Solar8000/ART_SBP, "
        "Intellivue/ABP_SYS, Intellivue/ART_SYS, Solar8000/FEM_SBP",
    ),
    "dbp": (
        "mmHg",
        "ABP Dias, ABPd, DiasABP, ART Dias, ARTd, ART DBP, Solar8000/ART_DBP, "
        "Intellivue/ABP_DIA, Intellivue/ART_DIA, Solar8000/FEM_DBP",
    ),
    "nibp_map": (
        "mmHg",
        "NBP Mean, NBPm, NIBP Mean, NIMAP, NIBP MBP, Solar8000/NIBP_MBP, Intellivue/NIBP_MEAN",
    ),
    "nibp_sbp": (
        "mmHg",
        "NBP Sys, NBPs, NIBP Sys, NISysABP, Solar8000/NIBP_SBP, Intellivue/NIBP_SYS",
    ),
    "nibp_dbp": (
        "mmHg",
        "NBP Dias, NBPd, NIBP Dias, NIDiasABP, Solar8000/NIBP_DBP, Intellivue/NIBP_DIA",
    ),
    "hr": ("/min", "Heart Rate, Solar8000/HR, Intellivue/ECG_HR, Intellivue/HR"),
    "pulse": (
        "/min",
        "Pulse Rate, Pulse (SpO2), PLETH HR, Solar8000/PLETH_HR, Intellivue/PLETH_HR",
    ),
    "resp_rate": ("/min", "Respiratory Rate, RR, Solar8000/RR, Intellivue/RR"),
    "spo2": ("%", "%SpO2, PLETH SpO2, Solar8000/PLETH_SPO2, Intellivue/PLETH_SAT_O2"),
    "co": ("L/min", "Cardiac Output, Vigilance/CO, EV1000/CO, Vigileo/CO, CardioQ/CO"),
    "temp": ("", "Temperature, Solar8000/BT"),
}
_STANDARD = _WAVES | _NUMERICS
WAVES = frozenset(_WAVES)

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


class NoChannelError(ValueError):
    """A recording lacks a channel that was asked for."""

    def __init__(self, message: str, channel: str = "") -> None:
        super().__init__(message)
        self.channel = channel


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """The form in which names are compared: without case, spaces, `_`, `-` or `.`.

    Between digits these count: T1.5 is not T15.
    """
    return re.sub(r"(?<!\d)[\s_.-]+|[\s_.-]+(?![\d\s_.-])", "", name).casefold()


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
    return Channel(name, unit or unit_of(name or ""), rank)


def unit_of(name: str) -> str:
    """The usual unit of a standard channel; empty if it has none or is not standard."""
    return _STANDARD.get(name, ("", ""))[0]


def same_unit(one: str, other: str) -> bool:
    """Whether two spellings are one unit. An empty one could be any."""

    def plain(unit: str) -> str:
        unit = fold(unit).replace("percent", "%").replace("lpm", "l/min").replace("torr", "mmhg")
        return re.sub(r"^(?!m?l/).*(/min(ute)?|pm)$|^min\^?1$", "/min", unit)

    return not one or not other or plain(one) == plain(other)


def listed(names: Sequence[str]) -> Sequence[str]:
    """A lone name is not a sequence of letters."""
    return [names] if isinstance(names, str) else names


def matching(wanted: str, sources: Mapping[str, bool], aliases: Aliases | None) -> list[str]:
    """The sources with this standard or source name. `sources` tells which of them are waves."""
    return [
        source
        for source, wave in sources.items()
        if fold(wanted) in (fold(source), fold(describe(source, wave, aliases).name or source))
    ]


def choose(
    sources: Mapping[str, bool],
    channels: Sequence[str] | None,
    aliases: Aliases | None,
    optional: Sequence[str] = (),
) -> list[str]:
    """The sources that `channels` and `optional` ask for. Each of `channels` must be there."""
    if channels is None:
        return list(sources)
    chosen = {
        source for wanted in listed(optional) for source in matching(wanted, sources, aliases)
    }
    for wanted in listed(channels):
        if not (matches := matching(wanted, sources, aliases)):
            raise NoChannelError(f"no channel {wanted!r}; the channels are {list(sources)}", wanted)
        chosen.update(matches)
    return [source for source in sources if source in chosen]
