"""The file from which a run resumes."""

import io
import os
import re
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities.apply_func import apply_to_collection

from physio_ext.files import write_whole
from physio_ext.training import ranks

_FORMAT = "physio_ext.training.fit 1"
_LEAST_SECONDS_APART = 3.0


class Checkpoint:
    """A run's state, with the settings that it belongs to. Only rank 0 touches the file."""

    def __init__(self, path: str | os.PathLike[str], settings: dict[str, Any]) -> None:
        self.path = Path(path)
        # An object's address differs from one process to the next.
        self.settings = {k: re.sub(r" at 0x\w+", "", repr(v)) for k, v in settings.items()}
        self.written = -float("inf")

    def read(self) -> dict[str, Any] | None:
        """The saved state, if there is one."""
        found = ranks.gather(self._load() if ranks.rank() == 0 else None)[0]
        if isinstance(found, Exception):
            raise found
        return found

    def is_due(self) -> bool:
        return ranks.gather(time.monotonic() - self.written >= _LEAST_SECONDS_APART)[0]

    def write(self, state: dict[str, Any]) -> None:
        if ranks.rank() == 0:
            # A schedule that uses NumPy leaves its scalars, which `weights_only` refuses.
            state = apply_to_collection(state, np.generic, lambda scalar: scalar.item())
            content = io.BytesIO()
            torch.save({"format": _FORMAT, "settings": self.settings, "state": state}, content)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self.path, content.getvalue())
        ranks.barrier()
        self.written = time.monotonic()

    def _load(self) -> dict[str, Any] | Exception | None:
        """Returns an error instead of raising it, so that every rank can."""
        if not self.path.exists():
            return None
        advice = "delete it to start again, or choose another path"
        try:
            with zipfile.ZipFile(self.path) as archive:
                if archive.testzip():  # torch.load ignores the checksums
                    raise ValueError("a checksum is wrong")
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
            if saved["format"] != _FORMAT:
                raise ValueError("its format is another")
            others = [k for k, v in self.settings.items() if saved["settings"][k] != v]
        except Exception as error:  # a damaged archive can raise almost anything
            return ValueError(
                f"{self.path} is damaged or is not a checkpoint of fit "
                f"({type(error).__name__}); {advice}"
            )
        if others:
            return ValueError(
                f"{self.path} is from a run that differs in {', '.join(others)}; {advice}"
            )
        return saved["state"]
