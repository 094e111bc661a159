import copy
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from physio_ext.io import Record, Signal


def test_channels_keep_their_rates_and_answer_to_both_names():
    arrays = {"II": np.zeros(250), "ABP Mean": [80, 81]}
    record = Record.from_arrays(arrays, rate={"II": 125, "ABP Mean": 1})
    assert list(record) == ["ecg", "map"]
    assert record["map"] is record["ABP Mean"]
    assert (record["ecg"].rate, record["map"].unit, record.duration) == (125, "mmHg", 2)
    assert list(copy.deepcopy(record)) == list(record)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        *[(source, "map") for source in ("MAP", "ABPMean", "ART MEAN", "ABPm [mmHg]", "Map (kPa)")],
        *[(source, "nibp_map") for source in ("NIMAP", "NBPMean", "NBPm [mmHg]")],
        *[(source, source) for source in ("PAPMean", "MAP (cuff)", "Pulse (NBP) [bpm]", "RR [ms]")],
        ("PLETH_HR", "pulse"),
        ("RESP", "resp_rate"),
    ],
)
def test_only_whole_names_match(source, name):
    assert list(Record.from_arrays({source: [1]}, rate=1)) == [name]


def test_zero_is_missing_only_in_standard_numerics():
    values = np.array([0.0, 5])
    record = Record.from_arrays({"hr": values, "dose": values}, rate=1)
    assert_array_equal(record["hr"].values, [np.nan, 5])
    assert_array_equal(record["dose"].values, [0, 5])
    assert_array_equal(Record.from_arrays({"RESP": values}, rate=125)["resp"].values, [0, 5])


def test_aliases_override_the_table():
    aliases = {"map": "nibp_map", "HF": "hr", "CO": None}
    record = Record.from_arrays({"map": [1], "HF": [2], "CO": [0]}, rate=1, aliases=aliases)
    assert list(record) == ["nibp_map", "hr", "CO"]
    assert "map" not in record
    assert record["CO"].values[0] == 0


@pytest.mark.parametrize(("abp", "winner"), [(80, "ABPMean"), (0, "ARTMean")])
def test_of_two_spellings_the_first_alias_with_readings_wins(abp, winner):
    record = Record.from_arrays({"ARTMean": [70], "ABPMean": [abp]}, rate=1)
    assert record["map"].source_name == winner
    assert len(record) == 2


def test_a_missing_channel_lists_those_present():
    with pytest.raises(KeyError, match="record 'a' has no channel 'map'; it has: hr, nibp_map"):
        Record.from_arrays({"HR": [1], "NIMAP": [1]}, times=[3], name="a")["map"]


def test_signals_need_distinct_names():
    with pytest.raises(ValueError, match="two signals named 'x'"):
        Record("a", [Signal([1], rate=1, source_name="x")] * 2)
    with pytest.raises(TypeError, match="each with a source_name"):
        Record("a", [Signal([1], rate=1)])


def test_reading_needs_no_torch():
    code = "import sys, physio_ext.io; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
