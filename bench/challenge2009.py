"""Held-out score of the switching VAR on the PhysioNet/CinC Challenge 2009's minute pressures."""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.signal import detrend

import harness
import physio_ext as px

MINUTES = 480


def stretches(record: px.Record) -> list[np.ndarray]:
    """Consecutive 8-hour stretches with under 2% outside 20-200 mmHg, filled and detrended."""
    pressure, minutes, kept = record["map"].values, np.arange(MINUTES), []
    for stretch in pressure[: len(pressure) // MINUTES * MINUTES].reshape(-1, MINUTES):
        valid = (stretch >= 20) & (stretch <= 200)
        if np.mean(~valid) < 0.02:
            kept.append(detrend(np.interp(minutes, minutes[valid], stretch[valid])))
    return kept


def split(table: Path) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Training and held-out stretches. Every fourth record in name order is held out."""
    records = [stretches(record) for _, record in sorted(px.read_table(table).items())]
    train = [s for index, record in enumerate(records) if index % 4 for s in record]
    return train, [s for record in records[::4] for s in record]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a table with columns record, time and map")
    train, held_out = split(parser.parse_args().table)
    rows = []
    for modes, seed in (1, 0), (20, 0), (20, 1), (20, 2):
        model = px.SwitchingVAR(modes, order=3, random_state=seed, progress=False)
        start = time.perf_counter()
        model.fit(train)
        rows.append(
            {
                "Modes": modes,
                "Seed": seed,
                "Iterations": model.n_iter_,
                "Seconds": f"{time.perf_counter() - start:.2f}",
                f"Training score ({len(train)})": f"{model.score(train):.3f}",
                f"Held-out score ({len(held_out)})": f"{model.score(held_out):.3f}",
            }
        )
    harness.record("challenge2009", rows)
