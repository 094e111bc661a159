"""How many simulated beds one core keeps up with, and how fast whole records are scored."""

import time
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import harness
import physio_ext as px
from physio_ext.training.calibration import Calibrator
from physio_ext.training.networks import create_network
from physio_ext.training.seen import joined

BEDS, EVERY, ROUNDS = 350, 2, 8
STATIC = {"age": 60, "male": 1, "height": 170, "weight": 70}


def untrained(name: str, cohort: px.Cohort) -> px.Predictor:
    network = create_network(name, cohort.task, {})
    network.scaler.fit(cohort)
    return px.Predictor(cohort.task, [network.eval()], Calibrator(threshold=0.5), joined(), {})


def ward(predictor: px.Predictor, record: px.Record, together: bool) -> float:
    """The median seconds that a round takes, in which every bed brings 2 s and is scored."""
    signals = {name: record[name] for name in ("ecg", "ppg")}
    rates = {name: signal.rate for name, signal in signals.items()}
    beds = {bed: predictor.stream(rates, static=STATIC, stride=EVERY) for bed in range(BEDS)}

    def part(start: float, stop: float) -> dict[str, np.ndarray]:
        return {
            n: s.values[round(start * s.rate) : round(stop * s.rate)] for n, s in signals.items()
        }

    for stream in beds.values():
        stream.push(part(0, 20))
    seconds = []
    for start in range(20, 20 + EVERY * ROUNDS, EVERY):
        samples, began = part(start, start + EVERY), time.perf_counter()
        if together:
            for stream in beds.values():
                stream.add(samples)
            count = len(predictor.score_streams(beds))
        else:
            count = sum(len(stream.push(samples)) for stream in beds.values())
        seconds.append(time.perf_counter() - began)
        assert count == BEDS
    return float(np.median(seconds))


def row(name: str, cohort: px.Cohort, record: px.Record) -> dict[str, Any]:
    predictor = untrained(name, cohort)
    cells: dict[str, Any] = {"Model": name}
    for title, together in ("`score_streams`", True), ("`push`", False):
        cells[f"Beds with {title}"] = int(BEDS * EVERY / ward(predictor, record, together))
    count = len(predictor.predict(record, static=STATIC, stride=10))
    whole = np.median(harness.timings(lambda: predictor.predict(record, static=STATIC, stride=10)))
    return cells | {"`predict`, windows a second": round(count / whole)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    with TemporaryDirectory() as folder:
        truth = px.cohorts.simulate_recordings(f"{folder}/raw", 2, 60, artefacts=False)
        stored = px.cohorts.build("hypotension", truth.source, f"{folder}/cohort")
        case = px.read(px.io.find_records(truth.source)[0])
        harness.record("predict", [row(n, stored, case) for n in ("resnet-nl", "mvha", "svar-cnn")])
