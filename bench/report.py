"""The report on 400,000 simulated windows, with 3 models, 5 baselines and 1,000 resamples."""

import time
from typing import Any

import harness
from physio_ext.evaluation import make_report
from report_cases import simulated_scores


def measure(task: str, n_patients: int) -> dict[str, Any]:
    scored = simulated_scores(n_patients, -(-400_000 // n_patients), task)
    marks = [time.perf_counter()]

    def run() -> None:
        report = make_report(scored)
        marks.append(time.perf_counter())
        _ = report.html
        marks.append(time.perf_counter())
        report.files()
        marks.append(time.perf_counter())

    peak = harness.peak_memory(run)
    spans = {"Metrics": (0, 1), "Page": (1, 2), "CSV": (2, 3), "All": (0, 3)}
    seconds = {f"{name}, s": f"{marks[b] - marks[a]:.1f}" for name, (a, b) in spans.items()}
    return {"Task": task, "Patients": f"{n_patients:,}", **seconds, "Peak MB": f"{peak:,.0f}"}


if __name__ == "__main__":
    cases = ("hypotension", 56), ("hypotension", 6000), ("stroke-volume", 6000)
    harness.record("report", [measure(*case) for case in cases])
