"""Simulated stays and drugs as the clinical tables of MIMIC-III and -IV hold theirs."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import pandas as pd

from physio_ext.cohorts.simulator.cases import INFUSED, INFUSION_SECONDS, Case
from physio_ext.io import MVHA_DRUGS

CLINICAL = "clinical"

_SALINE = 225158
_RATE_CHANGE_SECONDS, _MISTAKE_SECONDS = 480, 600
_Row = dict[str, Any]


def admission_id(case: Case) -> int:
    return 100001 + case.number


def in_carevue(case: Case) -> bool:
    """Whether MIMIC-III lacks the stay's drugs."""
    return case.number % 20 == 5


def write_mimic3(folder: Path, cases: Mapping[str, Case]) -> None:
    (folder / CLINICAL).mkdir()
    for name, table in _tables(cases, 3).items():
        table.insert(0, "row_id", range(1, len(table) + 1))
        table = table.rename(columns={"stay_id": "icustay_id"}).rename(columns=str.upper)
        file = "INPUTEVENTS_MV" if name == "inputevents" else name.upper()
        _write(table, folder / CLINICAL / f"{file}.csv")


def write_mimic4(folder: Path, cases: Mapping[str, Case]) -> None:
    for name, table in _tables(cases, 4).items():
        module = folder / CLINICAL / ("hosp" if name in ("patients", "admissions") else "icu")
        module.mkdir(parents=True, exist_ok=True)
        _write(table, module / f"{name}.csv.gz")


def _write(table: pd.DataFrame, path: Path) -> None:
    compression = {"method": "gzip", "mtime": 0} if path.suffix == ".gz" else None
    table.to_csv(path, index=False, date_format="%Y-%m-%d %H:%M:%S", compression=compression)


def _tables(cases: Mapping[str, Case], release: int) -> dict[str, pd.DataFrame]:
    patients, admissions, stays, inputs = [], [], [], []
    for case in cases.values():
        patient = case.patient
        arrival, departure = (_at(case, time) for time in case.stay)
        discharge = departure + timedelta(days=2)
        ids = {"subject_id": patient.id, "hadm_id": admission_id(case)}
        stay = ids | {"stay_id": 200001 + case.number}
        if release == 3:
            age: _Row = {"dob": _midnight(arrival - timedelta(days=365.25 * patient.age))}
            system = {"dbsource": "carevue" if in_carevue(case) else "metavision"}
        else:
            age, system = {"anchor_age": patient.age, "anchor_year": arrival.year}, {}
        death_date = _midnight(discharge) if patient.died else None
        patients.append({"subject_id": patient.id, "gender": patient.sex, **age, "dod": death_date})
        admissions.append(
            {
                **ids,
                "admittime": arrival - timedelta(hours=6),
                "dischtime": discharge,
                "deathtime": discharge if patient.died else None,
                "hospital_expire_flag": int(patient.died),
            }
        )
        stays.append({**stay, **system, "intime": arrival, "outtime": departure})
        if release == 4 or not in_carevue(case):
            inputs += [stay | row for row in _inputs(case, release)]
    tables = {"patients": patients, "admissions": admissions, "icustays": stays}
    return {name: pd.DataFrame(rows) for name, rows in (tables | {"inputevents": inputs}).items()}


def _inputs(case: Case, release: int) -> Iterator[_Row]:
    """Beside the injections, the rows that must not be taken for one."""
    order = 10_000 * (case.number + 1)

    def rows(
        item: int, start: int, stop: int, rate: float | None,
        status: str = "FinishedRunning", follows: bool = False,
    ) -> Iterator[_Row]:  # fmt: skip
        nonlocal order
        order += 1
        drug = {
            "starttime": _at(case, start),
            "endtime": _at(case, stop),
            "itemid": item,
            "amount": round(rate * case.patient.weight * (stop - start) / 6e4, 4) if rate else 6,
            "amountuom": "mg",
            "rate": rate,
            "rateuom": "mcg/kg/min" if rate else None,
            "orderid": order,
            "linkorderid": order - follows,
            "ordercomponenttypedescription": "Main order parameter",
            "ordercategorydescription": "Continuous Med" if rate else "Drug Push",
            "patientweight": case.patient.weight,
            "statusdescription": status,
        }
        fluid = {"itemid": _SALINE, "amount": round((stop - start) / 360, 4), "amountuom": "ml"}
        fluid = drug | fluid | {"rate": 10, "rateuom": "mL/hour"}
        if item == _SALINE:
            yield fluid | {"ordercategorydescription": "Continuous IV"}
            return
        yield drug
        if rate:
            yield fluid | {"ordercomponenttypedescription": "Mixed solution"}

    fifth_minute = 300 - case.start.second
    yield from rows(_SALINE, fifth_minute, fifth_minute + case.duration, None)
    for group in case.injections:
        if release == 3:
            mistake = max(group[0].time - _MISTAKE_SECONDS, fifth_minute)
            yield from rows(MVHA_DRUGS["esmolol"][0], mistake, mistake + 1800, 50, "Rewritten")
        for time, name in group:
            item, change = MVHA_DRUGS[name][0], time + _RATE_CHANGE_SECONDS
            if name in INFUSED:
                yield from rows(
                    item, time, change, 0.1, "Changed" if release == 3 else "ChangeDose/Rate"
                )
                yield from rows(item, change, time + INFUSION_SECONDS, 0.2, follows=True)
            else:
                yield from rows(item, time, time + 60, None)


def _at(case: Case, seconds: int) -> datetime:
    return case.start + timedelta(seconds=seconds)


def _midnight(time: datetime) -> datetime:
    return datetime(time.year, time.month, time.day)
