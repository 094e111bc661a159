"""Who a recording is of, and what happened to them: stays, demographics, deaths and events."""

from physio_ext.io.clinical.demographics import read_demographics
from physio_ext.io.clinical.events import Events, read_events
from physio_ext.io.clinical.linking import link_records
from physio_ext.io.clinical.mimic_inputs import MVHA_DRUGS, read_mimic_inputs
from physio_ext.io.clinical.mimic_stays import read_mimic_stays
from physio_ext.io.clinical.vitaldb_cases import read_vitaldb_cases

__all__ = [
    "MVHA_DRUGS",
    "Events",
    "link_records",
    "read_demographics",
    "read_events",
    "read_mimic_inputs",
    "read_mimic_stays",
    "read_vitaldb_cases",
]
