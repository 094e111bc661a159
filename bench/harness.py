"""Times contenders side by side, and records the results as JSON for `tables.py`."""

import argparse
import ctypes
import gc
import json
import platform
import re
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import physio_ext as px

RESULTS = Path(__file__).parent / "results"
OURS = "physio_ext"
_SECONDS = 1.0  # spent on each contender, beyond its first call
_LEAST_CALLS = 3


@dataclass
class Case:
    """One job. Each contender does it and returns arrays, which must agree with ours."""

    contenders: Mapping[str, Callable[[], Any]]
    flops: float = 0  # the least arithmetic that our method needs, for the floor
    floor: Callable[[], Any] | None = None  # or a call that only moves the data
    tolerance: float = 2e-3  # relative to each array's largest value
    repeats: dict[str, int] = field(default_factory=dict)  # for a call that does the job n times
    compared: Callable[[str, Any], Any] = lambda name, result: result  # untimed


class Meter(NamedTuple):
    """How calls are measured on one kind of device."""

    seconds: Callable[[Callable[[], Any]], float]
    peak_mb: Callable[[Callable[[], Any]], float]


def main(name: str, cases: dict[str, Callable[[], Case]], meter: Meter | None = None) -> None:
    """Run the cases, or those that the command line picks. Only a full run is recorded."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--only", metavar="REGEX", help="run these cases and record nothing")
    only = parser.parse_args().only
    peak_flops = _peak_flops()
    rows = []
    for title, make in cases.items():
        if re.search(only or "", title):
            rows.append({"case": title, **_run(make(), peak_flops, meter or CPU)})
            times = (f"{who} {x['median_ms']:.3f} ms" for who, x in rows[-1]["times"].items())
            print(f"{title}: {', '.join(times)}: {rows[-1]['speedup']:.1f}×", flush=True)
    if only is None:
        record(name, rows)


def record(name: str, rows: list[dict[str, Any]]) -> None:
    RESULTS.mkdir(exist_ok=True)
    lines = ",\n".join(map(json.dumps, rows))
    text = f'{{"environment": {json.dumps(_environment())},\n"rows": [\n{lines}\n]}}\n'
    (RESULTS / f"{name}.json").write_text(text)
    print(*(row for row in rows if "times" not in row), sep="\n")


def label(shape: tuple[int, ...]) -> str:
    return " × ".join(f"{size:,}" for size in shape)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compile` for one shape. Without the reset, many cases would fall back to eager."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def peak_memory(call: Callable[[], Any]) -> float:
    """How many MB the call adds to the process at most; NaN except on Linux with glibc."""
    if platform.libc_ver()[0] != "glibc":
        return float("nan")
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _high_water_mb()
    call()
    return round(_high_water_mb() - before, 1)


def _high_water_mb() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def _by_the_clock(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _by_events(call: Callable[[], Any]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # Keeps the GPU busy while a short call is being queued, and empties its cache.
    torch.zeros(2**26, device="cuda")
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def _peak_gpu_memory(call: Callable[[], Any]) -> float:
    """In torch's allocator. A graph's memory was taken when it was captured, and is not counted."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return round((torch.cuda.max_memory_allocated() - before) / 1e6, 1)


CPU, GPU = Meter(_by_the_clock, peak_memory), Meter(_by_events, _peak_gpu_memory)


def _on_host(array: Any) -> np.ndarray:
    return np.asarray(array.cpu() if isinstance(array, torch.Tensor) else array)


def _run(case: Case, peak_flops: float, meter: Meter) -> dict[str, Any]:
    expected = case.compared(OURS, case.contenders[OURS]())
    times: dict[str, dict[str, Any]] = {}
    for name, call in case.contenders.items():
        for ours, theirs in zip(expected, case.compared(name, call()), strict=True):
            ours, theirs = _on_host(ours), _on_host(theirs)
            slack = case.tolerance * np.nanmax(np.abs(ours))
            np.testing.assert_allclose(theirs, ours, rtol=0, atol=slack, err_msg=name)
        peak = meter.peak_mb(call)
        low, median, high = np.quantile(timings(call, meter), [0.25, 0.5, 0.75]) / case.repeats.get(
            name, 1
        )
        times[name] = {
            "median_ms": _ms(median),
            "quartiles_ms": [_ms(low), _ms(high)],
            "peak_mb": peak,
        }
    rival = min((name for name in times if name != OURS), key=lambda n: times[n]["median_ms"])
    speedup = round(times[rival]["median_ms"] / times[OURS]["median_ms"], 2)
    floor = _ms(case.flops / peak_flops) if case.flops else None
    if case.floor:
        floor = _ms(float(np.median(timings(case.floor, meter))))
    return {"rival": rival, "speedup": speedup, "floor_ms": floor, "times": times}


def timings(call: Callable[[], Any], meter: Meter = CPU) -> list[float]:
    """The seconds that each of several calls takes."""
    time.sleep(0.1)  # the last contender's threads stop spinning
    seconds: list[float] = []
    deadline = time.perf_counter() + _SECONDS
    while len(seconds) < _LEAST_CALLS or time.perf_counter() < deadline:
        seconds.append(meter.seconds(call))
    return seconds


def _ms(seconds: float) -> float:
    return float(f"{seconds * 1e3:.4g}")


def _peak_flops() -> float:
    """The rate of a large float32 matrix product in numpy."""
    matrix = np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / min(timings(lambda: matrix @ matrix))


def _environment() -> dict[str, Any]:
    versions = {}
    for package in "torch", "numpy", "pandas", "dynamax", "jax", "hmmlearn":
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = model[1] if model else platform.processor()
    if torch.cuda.is_initialized():
        processor = f"{torch.cuda.get_device_name()} and {processor}"
    return {
        "processor": processor,
        "threads": torch.get_num_threads(),
        "instruction_set": px.ops.instruction_set(),
        "versions": versions,
    }
