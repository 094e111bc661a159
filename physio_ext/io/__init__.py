"""Bedside recordings as records: channels at their native rates, on one clock."""

from physio_ext.io.channels import ALIASES
from physio_ext.io.outcomes import read_outcomes
from physio_ext.io.quality import ARTERIAL, Fault, arterial_faults, mask_arterial
from physio_ext.io.reading import find_records, read
from physio_ext.io.record import Record
from physio_ext.io.signal import Signal
from physio_ext.io.tables import read_table

__all__ = [
    "ALIASES",
    "ARTERIAL",
    "Fault",
    "Record",
    "Signal",
    "arterial_faults",
    "find_records",
    "mask_arterial",
    "read",
    "read_outcomes",
    "read_table",
]
