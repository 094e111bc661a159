"""Drugs given in MIMIC's MetaVision stays, as starts, boluses and changes of rate."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from types import MappingProxyType

import numpy as np
import pandas as pd

from physio_ext.io.cells import is_blank, numbers
from physio_ext.io.clinical.events import Events
from physio_ext.io.clinical.mimic_stays import read_mimic_stays
from physio_ext.io.clinical.mimic_tables import (
    STAY_COLUMNS,
    find_table,
    read_columns,
    stay_column,
    timestamps,
)
from physio_ext.io.keyed import row_names
from physio_ext.io.sheet import Sheet

# By item id, since a search by name misses "Isuprel" and finds lidocaine as a local anaesthetic.
MVHA_DRUGS: Mapping[str, tuple[int, ...]] = MappingProxyType(
    {
        "adenosine": (221282,),
        "alteplase": (221319,),
        "amiodarone": (221347, 228339, 229654, 230034),
        "diltiazem": (221468,),
        "dobutamine": (221653,),
        "dopamine": (221662,),
        "epinephrine": (221289, 229617),
        "esmolol": (221429,),
        "hydralazine": (221828,),
        "isoproterenol": (227692,),
        "lidocaine": (225945,),
        "milrinone": (221986,),
        "nesiritide": (222037,),
        "nitroglycerin": (222056,),
        "nitroprusside": (222051,),
        "norepinephrine": (221906,),
        "phenylephrine": (221749, 229630, 229631, 229632),
        "procainamide": (222151,),
    }
)
_COLUMNS = (
    *(*STAY_COLUMNS, "itemid", "starttime", "endtime", "amount", "amountuom", "rate", "rateuom"),
    *("ordercomponenttypedescription", "ordercategorydescription", "statusdescription"),
)
# A new bag is a new order, and its charted rate is seldom exactly the old one: in the two demos
# 288 of 335 lie within 5%, where 1,765 of 1,814 changes within an order lie beyond it.
_SAME_RATE = 0.05


def read_mimic_inputs(
    folder: str | os.PathLike[str],
    stays: pd.DataFrame | None = None,
    *,
    drugs: Mapping[str, int | Iterable[int]] = MVHA_DRUGS,
    max_pause: float = 300,
) -> Events:
    """Read MIMIC-III's `INPUTEVENTS_MV` or MIMIC-IV's `inputevents` as events by stay id.

    An event's `kind` is "bolus", "start" (the drug was not running), "rate_change" or
    "continuation" (a new bag at the same rate). Memory holds only the rows of `drugs`.

    Args:
        stays: From `read_mimic_stays`, or some of its rows. By default, all in `folder`.
        drugs: The name to give each drug, and its item ids.
        max_pause: An infusion that resumes within this many seconds is not a new start.
    """
    names = _names_by_item(drugs)
    if not 0 <= max_pause < np.inf:
        raise ValueError(f"max_pause must be zero or more seconds, not {max_pause!r}")
    path = find_table(folder, "inputevents_mv", "inputevents")
    stays = read_mimic_stays(folder) if stays is None else stays
    labelled = stays.index[stays["inputs_charted"]]
    dropped: Counter[str] = Counter()

    def keep(block: Sheet) -> np.ndarray:
        diluent = _words(block, "ordercomponenttypedescription") == "mixed solution"
        items = numbers(block, block.require("itemid"), ".")
        filters = {
            "diluent": diluent,
            "another item": ~np.isin(items, list(names)),
            "rewritten": _words(block, "statusdescription") == "rewritten",
            "no stay id": is_blank(block, stay_column(block)),
        }
        return _survivors(filters, dropped)

    rows = _rows(read_columns(path, _COLUMNS, keep), names)
    filters = {
        "not among the stays": ~rows["key"].isin(stays.index),
        "stay not wholly in MetaVision": ~rows["key"].isin(labelled),
        "times missing or reversed": ~(rows["end"] >= rows["time"]),
        "nothing given": (rows["amount"] <= 0) | (rows["rate"] <= 0),
    }
    rows = rows[_survivors(filters, dropped)]
    rows.insert(3, "kind", _kinds(rows, max_pause))
    return Events(rows.drop(columns=["infusion", "changed"]), dict(dropped), labelled)


def _names_by_item(drugs: Mapping[str, int | Iterable[int]]) -> dict[int, str]:
    if not isinstance(drugs, Mapping) or not drugs:
        raise ValueError("drugs must map names to item ids, as in {'vasopressin': [222315]}")
    names: dict[int, str] = {}
    for name, items in drugs.items():
        for item in [items] if isinstance(items, int | np.integer | str) else items:
            if not str(item).isdecimal():
                raise ValueError(f"drugs[{name!r}] must be item ids from d_items, not {item!r}")
            if (first := names.setdefault(int(item), name)) != name:
                raise ValueError(f"item {item} is listed under both {first!r} and {name!r}")
    return names


def _words(sheet: Sheet, column: str) -> pd.Series:
    return sheet.text(sheet.require(column)).to_pandas().str.lower()


def _survivors(filters: Mapping[str, np.ndarray | pd.Series], dropped: Counter[str]) -> np.ndarray:
    """The rows that no filter drops. Each other row is counted under the first that does."""
    kept = np.full(len(next(iter(filters.values()))), True)
    for reason, drop in filters.items():
        dropped[reason] += int(np.count_nonzero(kept & np.asarray(drop)))
        kept &= ~np.asarray(drop)
    return kept


def _rows(sheet: Sheet, names: Mapping[int, str]) -> pd.DataFrame:
    rate = numbers(sheet, sheet.require("rate"), None)
    # A bolus lasts a minute, but so do some rows of an infusion: only the category tells.
    continuous = _words(sheet, "ordercategorydescription").str.startswith("continuous")
    return pd.DataFrame(
        {
            "key": row_names(sheet, stay_column(sheet)),
            "time": timestamps(sheet, "starttime"),
            "name": pd.Series(numbers(sheet, "itemid", ".")).map(names).astype(str),
            "end": timestamps(sheet, "endtime"),
            "amount": numbers(sheet, sheet.require("amount"), None),
            "amount_unit": sheet.text(sheet.require("amountuom")).to_pandas(),
            "rate": rate,
            "rate_unit": sheet.text(sheet.require("rateuom")).to_pandas(),
            "infusion": continuous & ~np.isnan(rate),
            "changed": _words(sheet, "statusdescription").str.startswith("change"),
        }
    )


def _kinds(rows: pd.DataFrame, max_pause: float) -> pd.Series:
    """Whether each row is a bolus, a start, a change of rate or a continuation.

    Infusions are followed by drug and time, not by `linkorderid`, which changes with each bag
    and survives pauses of hours.
    """
    now = rows.loc[rows["infusion"], ["key", "name", "time", "end", "rate", "changed"]]
    now = now.sort_values(["time", "end"])
    now = now.assign(running_until=now.groupby(["key", "name"])["end"].cummax())
    before = now.groupby(["key", "name"])[["running_until", "rate", "changed"]].shift()
    running = (now["time"] - before["running_until"]).dt.total_seconds() <= max_pause
    changed = before["changed"].eq(True) | ((now["rate"] / before["rate"] - 1).abs() > _SAME_RATE)
    kinds = pd.Series("continuation", now.index).mask(changed, "rate_change")
    return kinds.where(running, "start").reindex(rows.index, fill_value="bolus")
