"""From a source and a task to a stored cohort."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from numbers import Integral
from typing import Any

from rich.console import Console
from rich.progress import track

from physio_ext.cohorts import store
from physio_ext.cohorts.attrition import Attrition
from physio_ext.cohorts.clinical import Joined, Tables, join
from physio_ext.cohorts.cohort import Cohort
from physio_ext.cohorts.extraction import UNREADABLE, Aside, Extract, extract, task_needs
from physio_ext.cohorts.inputs import STATIC
from physio_ext.cohorts.recordings import PathLike, Recording, Sources, find_recordings
from physio_ext.cohorts.scheduling import run_all
from physio_ext.cohorts.simulator import MARKER
from physio_ext.cohorts.tasks import Task, create_task
from physio_ext.io.channels import WAVES, Aliases, same_unit
from physio_ext.io.sheet import local_path

_RULES = 1  # Raise it when cleaning or labelling changes, so that stored records are redone.
_NO_PATIENTS = "No patient ids were found, so each record is taken to be another patient."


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
        n_jobs: Records at a time. By default, one a core up to 4; -1 is every core or worker.
        progress: Show a bar. By default, only on a terminal.
        options: docs/cohorts.md lists them: the inputs (`channels`, `window`, ...), the label
            (`protocol`, `horizon`, ...) and the clinical tables (`clinical`, `outcomes`, ...).
    """
    tables = Tables.taken_from(options)
    spec = create_task(task, **options)
    tables.check_use(task)
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a number of jobs or -1, got {n_jobs!r}")
    folder = local_path(out)
    store.check_target(folder)
    recordings = find_recordings(source, task_needs(spec, aliases), table_options, tables.paths())
    joined = join(recordings, tables, table_options or {}, with_drugs=task == "injection")
    _check_labels(spec, joined)

    attrition = Attrition(len(recordings), joined)
    keys, sizes = {}, {}
    shared = repr((store.VERSION, _RULES, spec, aliases))
    for each in recordings:
        facts = joined.facts[each.name]
        if each.fault:
            attrition.set_aside(each.name, UNREADABLE, each.fault)
            continue
        if reason := spec.unlabelled(facts) or ("no patient id" if facts.patient is None else None):
            attrition.set_aside(each.name, reason)
            continue
        fingerprint, sizes[each.name] = each.fingerprint()
        recipe = repr((shared, each.name, fingerprint, facts))
        keys[each.name] = hashlib.sha256(recipe.encode()).hexdigest()[:32]

    existed = folder.exists()
    with store.writing(folder, set(keys.values())) as writer:
        jobs = [
            (sizes[each.name], (each, spec, joined.facts[each.name], aliases))
            for each in recordings
            if each.name in keys and keys[each.name] not in writer.done
        ]
        console = Console(stderr=True)
        hidden = not (console.is_terminal if progress is None else progress)
        with closing(run_all(_named, jobs, n_jobs)) as results:
            bar = results if hidden else track(results, "Records", len(jobs), console=console)
            for name, result in bar:
                if isinstance(result, Aside) and result.reason == UNREADABLE:
                    attrition.set_aside(name, *result)  # Not stored: it may work next time.
                else:
                    writer.add(keys[name], result)

        entries = {name: writer.done[key] for name, key in keys.items() if key in writer.done}
        for name in [name for name, entry in entries.items() if "aside" in entry]:
            attrition.set_aside(name, *entries.pop(name)["aside"])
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
                "notes": _notes(spec, tables, joined),
                "acuity_name": tables.acuity_column or "",
                "attrition": attrition.rows(),
                "excluded": attrition.excluded(),
                "records": [_described(name, entries[name], joined) for name in kept],
            }
        )
    return Cohort(folder)


def _notes(task: Task, tables: Tables, joined: Joined) -> list[str]:
    notes = [] if joined.patients_known else [_NO_PATIENTS]
    if task.name == "mortality" and tables.outcome_column != Tables.outcome_column:
        notes.append(f"The outcome is the column {tables.outcome_column!r}.")
    return notes


def _check_labels(task: Task, joined: Joined) -> None:
    if task.name == "mortality" and not joined.has_outcomes:
        raise ValueError("mortality needs outcomes: give clinical= or outcomes=")
    if task.name == "injection" and not joined.has_drugs:
        raise ValueError("injection needs drug times: give MIMIC's tables as clinical=, or events=")


def _named(recording: Recording, *arguments: Any) -> tuple[str, Extract | Aside]:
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
