"""The options that `train` and the network studies share."""

import json
from contextlib import suppress
from typing import Annotated

from typer import Option

from physio_ext.cli_support import Given, Text


def training_options(
    test: Annotated[float | None, Option(help="The share of patients to test on.")] = None,
    validation: Annotated[
        float | None, Option(help="The share of the others that stop training and calibrate.")
    ] = None,
    epochs: Annotated[int | None, Option(help="The most.")] = None,
    patience: Annotated[
        int | None, Option(help="Epochs without improvement; 0 runs every epoch.")
    ] = None,
    batch_size: Annotated[int | None, Option(help="By default the paper's.")] = None,
    learning_rate: Annotated[float | None, Option(help="By default the paper's.")] = None,
    optimizer: Annotated[Text, Option(help="adam or rmsprop; by default the paper's.")] = None,
    decay_every: Annotated[
        int | None, Option(help="Epochs between cuts of the rate to a tenth; 0 is never.")
    ] = None,
    average: Annotated[
        float | None, Option(help="The decay of a moving average of the weights; 0 is none.")
    ] = None,
    extras: Annotated[
        bool | None, Option(help="Features of numerics that the papers do not have.")
    ] = None,
    setting: Annotated[
        list[str] | None, Option(help="Of the model, as in depth=4.", metavar="NAME=VALUE")
    ] = None,
    sensitivity: Annotated[
        float | None, Option(help="Of the alarm threshold; by default it has the best F1.")
    ] = None,
    seed: Annotated[int, Option(help="The same seed gives the same result.")] = 0,
    device: Annotated[Text, Option(help="cpu or cuda; by default a GPU if there is one.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a different run.")] = False,
    quiet: Annotated[bool, Option("--quiet", help="Show no progress.")] = False,
) -> Given:
    given = dict(locals())
    given["max_epochs"], given["progress"] = given.pop("epochs"), not given.pop("quiet")
    given["settings"] = dict(map(_setting, given.pop("setting") or ())) or None
    return given


def _setting(text: str) -> tuple[str, object]:
    name, _, value = text.partition("=")
    with suppress(ValueError):
        return name.strip().replace("-", "_"), json.loads(value.lower())
    raise ValueError(f"--setting must look like depth=4 or literal=true, got {text!r}")
