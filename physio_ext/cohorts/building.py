"""From a source and a task to a stored cohort."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from numbers import Integral
from typing import Any

from joblib import Parallel, cpu_count, delayed
from rich.console import Console
from rich.progress import track

from physio_ext.cohorts import store
from physio_ext.cohorts.attrition import Attrition
from physio_ext.cohorts.clinical import Joined, Tables, join
from physio_ext.cohorts.cohort import Cohort
from physio_ext.cohorts.extraction import Extract, extract, task_needs
from physio_ext.cohorts.inputs import STATIC
from physio_ext.cohorts.recordings import PathLike, Recording, Sources, find_recordings
from physio_ext.cohorts.simulator import MARKER
from physio_ext.cohorts.tasks import Task, create_task
from physio_ext.io.channels import WAVES, Aliases, same_unit
from physio_ext.io.sheet import local_path

_MOST_JOBS = 8  # By default. Each holds a whole record, and one disk takes their output.
_WORTH_PROCESSES = 2**28  # Bytes of source files. Starting the workers takes a second or two.
_RECORDS_A_JOB = 32  # In one round. It bounds the results that can wait for a slow disk.


def build(
    task: str,
    source: Sources,
    out: PathLike,
    *,
    aliases: Aliases | None = None,
    table_options: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Cohort:
    """Build a task's cohort in the folder `out`, reusing whatever is up to date there.

    Args:
        task: "hypotension", "stroke-volume", "injection" or "mortality".
        source: A folder of WFDB records, `.vital` files or tables; one of these; a DataFrame;
            records; or a list of any.
        aliases: Source names and the names to give them, overriding `px.io.ALIASES`.
        table_options: For `px.read_table`, such as `{"time_unit": "min"}`.
        n_jobs: Records at a time. By default, one a core up to 8; -1 is every core or worker.
        progress: Show a bar. By default, only on a terminal.
        options: docs/cohorts.md lists them: the inputs (`channels`, `window`, ...), the label
            (`protocol`, `horizon`, ...) and the clinical tables (`clinical`, `outcomes`, ...).
    """
    tables = Tables.taken_from(options)
    spec = create_task(task, **options)
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a number of jobs or -1, got {n_jobs!r}")
    folder = local_path(out)
    store.check_target(folder)
    recordings = find_recordings(source, task_needs(spec, aliases), table_options, tables.paths())
    joined = join(recordings, tables, table_options or {}, with_drugs=task == "injection")
    _check_labels(spec, joined)

    attrition = Attrition(len(recordings), joined)
    keys, sizes = {}, {}
    for each in recordings:
        facts = joined.facts[each.name]
        if reason := spec.unlabelled(facts) or ("no patient id" if facts.patient is None else None):
            attrition.set_aside(each.name, reason)
            continue
        fingerprint, sizes[each.name] = each.fingerprint()
        recipe = repr((store.VERSION, each.name, fingerprint, spec, facts, aliases))
        keys[each.name] = hashlib.sha256(recipe.encode()).hexdigest()[:32]

    existed = folder.exists()
    with store.writing(folder, set(keys.values())) as writer:
        todo = [each for each in recordings if each.name in keys]
        todo = [each for each in todo if keys[each.name] not in writer.done]
        is_large = sum(sizes[each.name] for each in todo) > _WORTH_PROCESSES
        results = _extract_all(todo, spec, joined, aliases, n_jobs, is_large)
        console = Console(stderr=True)
        if console.is_terminal if progress is None else progress:
            results = iter(track(results, "Records", len(todo), console=console))
        for name, result in results:
            if isinstance(result, Extract):
                writer.add(keys[name], result)
            else:
                attrition.set_aside(name, *result)

        entries = {name: writer.done[key] for name, key in keys.items() if key in writer.done}
        saved = spec.to_json()
        _agree_on_units(saved, entries, attrition)
        kept = attrition.count_windows(entries)
        if not kept:
            if writer.is_new:
                writer.data.remove()
            if not existed:
                with suppress(OSError):
                    folder.rmdir()
            raise ValueError(attrition.why_empty())
        writer.finish(
            {
                "task": saved,
                "simulated": _is_simulated(recordings),
                "notes": [] if joined.patients_known else [_NO_PATIENTS],
                "acuity_name": tables.acuity_column or "",
                "attrition": attrition.rows(),
                "excluded": attrition.excluded(),
                "records": [_described(name, entries[name], joined) for name in kept],
            }
        )
    return Cohort(folder)


_NO_PATIENTS = "No patient ids were found, so each record is taken to be another patient."


def _check_labels(task: Task, joined: Joined) -> None:
    if task.name == "mortality" and not joined.has_outcomes:
        raise ValueError("mortality needs outcomes: give clinical= or outcomes=")
    if task.name == "injection" and not joined.has_drugs:
        raise ValueError("injection needs drug times: give MIMIC's tables as clinical=, or events=")


def _extract_all(
    recordings: Sequence[Recording],
    task: Task,
    joined: Joined,
    aliases: Aliases | None,
    n_jobs: int | None,
    is_large: bool,
) -> Iterator[tuple[str, Extract | tuple[str, str]]]:
    jobs = (delayed(_named)(each, task, joined.facts[each.name], aliases) for each in recordings)
    n_jobs = min(cpu_count(), _MOST_JOBS) if n_jobs is None else n_jobs
    prefer = "processes" if is_large else "threads"
    with Parallel(n_jobs, prefer=prefer, return_as="generator_unordered", max_nbytes=None) as run:
        while round_of_jobs := list(islice(jobs, _RECORDS_A_JOB * max(n_jobs, _MOST_JOBS))):
            yield from run(round_of_jobs)


def _named(recording: Recording, *arguments: Any) -> tuple[str, Extract | tuple[str, str]]:
    return recording.name, extract(recording, *arguments)


def _agree_on_units(
    saved: dict[str, Any], entries: dict[str, store.Entry], attrition: Attrition
) -> None:
    """Give each channel without a standard unit the commonest, and set the other records aside."""
    sources = (source for each in saved["inputs"]["channels"] for source in each["sources"])
    for source in sources:
        name = source["name"]
        units = {record: entry["units"].get(name) for record, entry in entries.items()}
        counts = Counter(filter(None, units.values()))
        if source["unit"] or name in WAVES or not counts:  # PPG's and RESP's are arbitrary.
            continue
        source["unit"] = usual = counts.most_common(1)[0][0]
        for record, unit in units.items():
            if not same_unit(unit or "", usual):
                attrition.set_aside(record, f"{name} is not in {usual}", f"{name} is in {unit}")
                del entries[record]


def _is_simulated(recordings: Iterable[Recording]) -> bool:
    paths = {each.path.parent for each in recordings if each.path}
    folders = {folder for path in paths for folder in (path, *path.parents)}
    return any((folder / MARKER).is_file() for folder in folders)


def _described(name: str, entry: store.Entry, joined: Joined) -> store.Entry:
    facts = joined.facts[name]
    numbers = {each: getattr(facts, each) for each in (*STATIC, "acuity")}
    known = {each: None if math.isnan(value) else value for each, value in numbers.items()}
    stored = {key: value for key, value in entry.items() if key not in ("key", "dropped", "units")}
    return {"name": name, "patient": facts.patient, **known, **stored}
