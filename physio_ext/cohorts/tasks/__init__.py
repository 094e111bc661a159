"""The four tasks: when to predict, what the label is, and which times to leave out."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from physio_ext.cohorts.inputs import Inputs
from physio_ext.cohorts.tasks.hypotension import Hypotension
from physio_ext.cohorts.tasks.injection import Injection
from physio_ext.cohorts.tasks.mortality import Mortality
from physio_ext.cohorts.tasks.stroke_volume import StrokeVolume
from physio_ext.cohorts.tasks.task import Task

__all__ = ["TASKS", "Task", "create_task", "task_from_json"]

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Hypotension, StrokeVolume, Injection, Mortality)
}


def create_task(name: str, **options: Any) -> Task:
    if name not in TASKS:
        raise ValueError(f"task must be one of {', '.join(TASKS)}, got {name!r}")
    return TASKS[name].create(**options)


def task_from_json(saved: Mapping[str, Any]) -> Task:
    """The task that `Task.to_json` described."""
    kind = TASKS[saved["name"]]
    settings = {each.name: saved[each.name] for each in fields(kind) if each.init}
    settings = {name: tuple(x) if isinstance(x, list) else x for name, x in settings.items()}
    settings["inputs"] = Inputs.from_json(saved["inputs"])
    return kind(**settings)
