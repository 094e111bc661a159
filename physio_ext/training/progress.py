"""Progress on standard error: a bar on a terminal, and otherwise a line an epoch."""

from collections.abc import Mapping
from typing import Any, Self

from rich import progress
from rich.console import Console


class Display:
    """A context in which ``fit`` reports its steps and epochs."""

    def __init__(self, shown: bool, max_epochs: int, metric: str) -> None:
        self.titles = {"validation_loss": "validation loss", "metric": metric}
        self.max_epochs = max_epochs
        self.console = Console(stderr=True, highlight=False) if shown else None
        self.bar = None
        self.validation = ""
        if self.console and self.console.is_terminal:
            self.bar = progress.Progress(
                "{task.description}",
                progress.BarColumn(bar_width=12),
                progress.MofNCompleteColumn(),
                "{task.fields[losses]}",
                console=self.console,
                refresh_per_second=4,
            )
            self.task = self.bar.add_task("", losses="")

    def __enter__(self) -> Self:
        if self.bar:
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar:
            self.bar.stop()

    def step(self, epoch: int, done: int, total: int, loss: float) -> None:
        if self.bar:
            self.bar.update(
                self.task,
                description=f"epoch {epoch}/{self.max_epochs}",
                completed=done,
                total=total,
                losses=f"loss {loss:.4g}{self.validation}",
            )

    def epoch(self, epoch: int, results: Mapping[str, Any]) -> None:
        if self.console is None:
            return
        training = f"loss {results['train_loss'].mean():.4g}"
        self.validation = "".join(
            f", {title} {results[name].mean():.4g}"
            for name, title in self.titles.items()
            if name in results
        )
        if self.bar:
            self.bar.update(self.task, losses=training + self.validation)
        else:
            self.console.print(
                f"epoch {epoch}: training {training}{self.validation}", soft_wrap=True
            )
