"""Bedside recordings as records: channels at their native rates, on one clock."""

from physio_ext.io.channels import ALIASES
from physio_ext.io.clinical import (
    MVHA_DRUGS,
    Events,
    link_records,
    read_demographics,
    read_events,
    read_mimic_inputs,
    read_mimic_stays,
    read_vitaldb_cases,
)
from physio_ext.io.download import download_records
from physio_ext.io.outcomes import read_outcomes
from physio_ext.io.quality import ARTERIAL, Fault, arterial_faults, mask_arterial
from physio_ext.io.reading import find_records, read
from physio_ext.io.record import Record
from physio_ext.io.signal import Signal
from physio_ext.io.tables import read_table

__all__ = [
    "ALIASES",
    "ARTERIAL",
    "MVHA_DRUGS",
    "Events",
    "Fault",
    "Record",
    "Signal",
    "arterial_faults",
    "download_records",
    "find_records",
    "link_records",
    "mask_arterial",
    "read",
    "read_demographics",
    "read_events",
    "read_mimic_inputs",
    "read_mimic_stays",
    "read_outcomes",
    "read_table",
    "read_vitaldb_cases",
]
