"""Who the patients are: subgroups of the test windows, and the demographics of each split."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from physio_ext.evaluation.scored import Scored

_MAP = {"up to 65": 65, "65–75": 75, "75–85": 85, "over 85": np.inf}
_AGE = {"under 50": 50, "50–69": 70, "70 or over": np.inf}
_SEX = {"female": 0.5, "male": np.inf}


def subgroups(scored: Scored) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each factor that is known for some window, each of its groups, and that group's rows."""
    records, places = scored.records, scored.records.index.get_indexer(scored.windows["record"])
    factors = {
        "Current MAP": _bands(scored.windows["map"], _MAP, right=True),
        "Sex": _bands(records["male"], _SEX)[places],
        "Age": _bands(records["age"], _AGE)[places],
        "Device": pd.Categorical(_devices(records))[places],
    }
    for factor, groups in factors.items():
        if groups.isna().all():
            continue
        for code, name in [*enumerate(groups.categories), (-1, "unknown")]:
            if len(rows := np.flatnonzero(groups.codes == code)):
                yield factor, str(name), rows


def demographics(records: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """By split, over its records. A mean needs one known value and an SD two."""
    splits = {
        name: records[records["split"] == name] for name in ("training", "validation", "test")
    }
    return {
        name: {
            "patients": rows["patient"].nunique(),
            "records": len(rows),
            "hours": rows["duration"].sum(min_count=1) / 3600,
            **{key: _moments(rows[key]) for key in ("age", "male", "height", "weight")},
            "devices": _devices(rows).value_counts().to_dict(),
        }
        for name, rows in splits.items()
        if len(rows)
    }


def _bands(values: pd.Series, tops: dict[str, float], right: bool = False) -> pd.Categorical:
    return pd.cut(values.astype(float).to_numpy(), [-np.inf, *tops.values()], right, list(tops))


def _devices(records: pd.DataFrame) -> pd.Series:
    devices = records["device"].astype(object)
    return devices.where(devices != "")


def _moments(values: pd.Series) -> dict[str, float]:
    known = values.astype(float).dropna()
    return {"known": len(known), "mean": known.mean(), "sd": known.std()}
