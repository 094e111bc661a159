import numpy as np
import pandas as pd
import pytest

from physio_ext.evaluation import replay_alarms


def table(**times):
    rows = [(record, time) for record, column in times.items() for time in column]
    return pd.DataFrame(rows, columns=["record", "time"])


def test_a_worked_replay():
    windows = table(a=range(0, 1800, 60), b=[0, 60])
    flagged = windows.time.isin([0, 60, 840, 900, 960]).to_numpy()
    # At the horizon's end; silenced; at the alarm itself; caught; in a record with no window.
    events = table(a=[300, 360, 900, 1000], c=[100])
    replay = replay_alarms(windows, flagged, events, horizon=300, silence=900)
    assert windows.iloc[replay.alarms].to_numpy().tolist() == [["a", 0], ["a", 900], ["b", 0]]
    assert replay.true.tolist() == [True, True, False]
    np.testing.assert_array_equal(replay.lead_times, [300, np.nan, np.nan, 100, np.nan])


@pytest.mark.parametrize(("lead", "silence"), [(0, 0), (0, 7), (3, 2), (2, 30)])
def test_the_replay_matches_a_plain_loop_in_any_order(lead, silence):
    rng = np.random.default_rng(0)
    windows = table(a=range(100), b=range(0, 200, 2)).sample(frac=0.8, random_state=0)
    events = table(b=rng.integers(200, size=25), a=rng.integers(100, size=15))
    flagged = rng.random(len(windows)) < 0.3
    alarms = []
    for record, time in sorted(windows[flagged].itertuples(index=False)):
        if not alarms or alarms[-1][0] != record or time >= alarms[-1][1] + silence:
            alarms.append((record, time))
    warnings = np.array(
        [
            [
                t - at if r == record and lead < t - at <= lead + 5 else np.nan
                for record, at in alarms
            ]
            for r, t in events.itertuples(index=False)
        ]
    )
    replay = replay_alarms(windows, flagged, events, horizon=5, lead=lead, silence=silence)
    sounded = windows.iloc[replay.alarms].itertuples(index=False, name=None)
    expected = dict(zip(alarms, np.isfinite(warnings).any(0), strict=True))
    assert dict(zip(sounded, replay.true, strict=True)) == expected
    np.testing.assert_array_equal(replay.lead_times, np.fmax.reduce(warnings, 1))


def test_no_alarms_or_no_events():
    windows = table(a=[0, 60])
    assert not replay_alarms(windows, [False] * 2, table(a=[90]), horizon=60).caught.any()
    assert replay_alarms(windows, [True] * 2, table(), horizon=60).true.tolist() == [False]


def test_bad_arguments_are_named():
    windows = table(a=[0, 60])
    with pytest.raises(ValueError, match="flagged must be 2 booleans"):
        replay_alarms(windows, [0.2, 0.9], table(), horizon=60)
    with pytest.raises(ValueError, match="horizon must be positive"):
        replay_alarms(windows, [True] * 2, table(), horizon=0)
    with pytest.raises(ValueError, match="times must be finite"):
        replay_alarms(windows, [True] * 2, table(a=[np.nan]), horizon=60)
