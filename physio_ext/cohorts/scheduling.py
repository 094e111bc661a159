"""Sharing records among joblib's workers."""

import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed, effective_n_jobs

Result = TypeVar("Result")
Job = tuple[int, tuple[Any, ...]]  # A record's bytes, and the arguments for it.

_MOST_JOBS = 4  # By default. Each holds a whole record, and together they stay under 2 GB.
# Rough costs in seconds, as bench/cohort.py shows them. They choose only how the work is shared.
_A_RECORD, _A_BYTE = 1e-3, 2e-8
_WORTH_PROCESSES = 3.0  # In all. Starting the workers takes about a second.
_WORTH_THREADS = 0.02  # A record. Smaller ones are all Python, and threads made them 40% slower.
_A_BATCH = 0.1
_BATCHES_A_WORKER = 32  # In one round. It bounds the results that can wait for a slow disk.


def run_all(
    function: Callable[..., Result], jobs: Sequence[Job], n_jobs: int | None
) -> Generator[Result, None, None]:
    """`function` of each job's arguments, in any order."""
    costs = [_A_RECORD + _A_BYTE * size for size, _ in jobs]
    is_large = sum(costs) > _WORTH_PROCESSES
    if n_jobs is None:
        is_shared = is_large or sum(costs) > _WORTH_THREADS * len(costs)
        n_jobs = min(cpu_count(), _MOST_JOBS, len(jobs)) if is_shared else 1
    calls = (delayed(_each)(function, batch) for batch in _batches(jobs, costs))
    options = {"prefer": "processes" if is_large else "threads", "max_nbytes": None}
    with Parallel(n_jobs, batch_size=1, return_as="generator_unordered", **options) as run:
        while calls_of_round := list(islice(calls, _BATCHES_A_WORKER * effective_n_jobs(n_jobs))):
            batches = run(calls_of_round)
            try:
                for results in batches:
                    yield from results
            finally:  # After a full disk or Ctrl-C, joblib would add advice on cancelled tasks.
                with warnings.catch_warnings(action="ignore"):
                    batches.close()


def _batches(jobs: Sequence[Job], costs: Sequence[float]) -> Iterator[list[tuple[Any, ...]]]:
    """The longest first, so that no worker is left alone with a long record at a round's end."""
    batch, total = [], 0.0
    for number in sorted(range(len(jobs)), key=lambda number: -costs[number]):
        batch.append(jobs[number][1])
        total += costs[number]
        if total >= _A_BATCH:
            yield batch
            batch, total = [], 0.0
    if batch:
        yield batch


def _each(function: Callable[..., Result], batch: list[tuple[Any, ...]]) -> list[Result]:
    return [function(*arguments) for arguments in batch]
