"""An optimiser with its schedules, from the forms that ``configure_optimizers`` may return."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch.optim.lr_scheduler import ReduceLROnPlateau


class _Schedule(NamedTuple):
    scheduler: Any
    interval: str
    frequency: int
    monitor: str


class Optimization:
    """One optimiser, and when each of its schedules steps."""

    def __init__(self, made: Any) -> None:
        if isinstance(made, list | tuple) and len(made) == 1:
            made = made[0]
        match made:
            case {"optimizer": optimizer, **rest}:
                schedules, monitor = rest.get("lr_scheduler", []), rest.get("monitor")
            case [[optimizer], schedules]:
                monitor = None
            case optimizer:
                schedules, monitor = [], None
        if not hasattr(optimizer, "param_groups"):
            raise ValueError(
                f"optimizer must return one optimiser, alone or with schedules, got {made!r}"
            )
        self.optimizer = optimizer
        listed = schedules if isinstance(schedules, list) else [schedules]
        self.schedules = [_read_schedule(schedule, monitor) for schedule in listed]

    def advance(self, interval: str, count: int, results: Mapping[str, Any]) -> None:
        """Step the schedules that are due after ``count`` steps or epochs."""
        for scheduler, own_interval, frequency, monitor in self.schedules:
            if own_interval != interval or count % frequency:
                continue
            if not isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step()
            elif monitor in results:
                scheduler.step(float(results[monitor].mean()))
            else:
                raise ValueError(
                    f"the schedule monitors {monitor!r}, but each {interval} gives {list(results)}"
                )

    def describe(self) -> list[Any]:
        """The kinds and settings, without the weights."""
        groups = [group | {"params": len(group["params"])} for group in self.optimizer.param_groups]
        schedules = [(type(s).__name__, s.state_dict(), *when) for s, *when in self.schedules]
        return [type(self.optimizer).__name__, groups, schedules]

    def state_dict(self) -> dict[str, Any]:
        schedules = [schedule.scheduler.state_dict() for schedule in self.schedules]
        return {"optimizer": self.optimizer.state_dict(), "schedules": schedules}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        for schedule, own in zip(self.schedules, state["schedules"], strict=True):
            schedule.scheduler.load_state_dict(own)


def _read_schedule(given: Any, monitor: Any) -> _Schedule:
    options = given if isinstance(given, dict) else {"scheduler": given}
    interval = options.get("interval", "epoch")
    if "scheduler" not in options or interval not in ("step", "epoch"):
        raise ValueError(
            f"a schedule needs a 'scheduler', and an 'interval' of 'step' or 'epoch': {given}"
        )
    monitor = options.get("monitor") or monitor or "validation_loss"
    return _Schedule(options["scheduler"], interval, options.get("frequency", 1), monitor)
