"""What the SVAR-CNN study fits in one fold, and keeping it so that the study can resume."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch

from physio_ext.models import SVARCNN, SwitchingVAR
from physio_ext.models.storage import load_model, save_model
from physio_ext.training.fitting import History
from physio_ext.training.seeds import seeded

_FORMAT, _VERSION = "physio_ext.studies.svar_cnn.Fold", 1


@dataclass(frozen=True)
class Selection:
    """The chosen initialisation of one CNN, and the field that it was chosen from."""

    network: SVARCNN
    member: int
    validation_auroc: np.ndarray  #: [n_init], the mean over the validation subsets
    history: History  #: of all the initialisations

    @property
    def converged(self) -> bool:
        """Whether the chosen one stopped improving before the last epoch allowed."""
        return bool(self.history.stopped_early.flat[self.member])


@dataclass(frozen=True)
class Fold:
    """What was fitted on the rows ``train``, and what it says about the rows ``test``."""

    train: np.ndarray
    test: np.ndarray
    svar: SwitchingVAR
    modes: pd.DataFrame  #: this fold's Table 2
    selections: dict[str, Selection]  #: by model
    risks: dict[str, np.ndarray]  #: by model, the probability of the outcome for each test row
    examples: dict[int, np.ndarray]  #: by row, the ordered marginals of a few test series

    def save(self, folder: Path) -> None:
        arrays = {"train": self.train, "test": self.test}
        arrays |= {f"risks/{name}": values for name, values in self.risks.items()}
        arrays |= {f"examples/{row}": values for row, values in self.examples.items()}
        for name, chosen in self.selections.items():
            weights = chosen.network.state_dict().items()
            arrays |= {f"{name}/network/{key}": tensor.numpy() for key, tensor in weights}
            arrays |= {f"{name}/history/{key}": x for key, x in vars(chosen.history).items()}
            arrays[f"{name}/validation_auroc"] = chosen.validation_auroc
        settings = {
            "modes": self.modes.to_dict("list"),
            "members": {name: chosen.member for name, chosen in self.selections.items()},
            "risks": list(self.risks),
            "examples": list(map(int, self.examples)),
        }
        self.svar.save(folder / "svar")
        save_model(folder, _FORMAT, _VERSION, settings, arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        settings, arrays = load_model(folder, _FORMAT, _VERSION)

        def under(prefix: str) -> dict[str, np.ndarray]:
            return {k.removeprefix(prefix): x for k, x in arrays.items() if k.startswith(prefix)}

        selections = {}
        for name, member in settings["members"].items():
            weights = {key: torch.from_numpy(x) for key, x in under(f"{name}/network/").items()}
            _, n_filters, n_modes, width = weights["conv_weight"].shape
            with seeded(0):
                network = SVARCNN(n_modes, n_filters, width).eval()
            network.load_state_dict(weights)
            history = History(**under(f"{name}/history/"))
            selections[name] = Selection(
                network, member, arrays[f"{name}/validation_auroc"], history
            )
        return cls(
            train=arrays["train"],
            test=arrays["test"],
            svar=SwitchingVAR.load(folder / "svar"),
            modes=pd.DataFrame(settings["modes"]),
            selections=selections,
            risks={name: arrays[f"risks/{name}"] for name in settings["risks"]},
            examples={row: arrays[f"examples/{row}"] for row in settings["examples"]},
        )
