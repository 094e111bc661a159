"""The models by the names that `train` takes."""

SVAR_CNN = "svar-cnn"
_TRUNKS = {"vgg": "VGG", "resnet": "ResNet", "inception": "Inception"}
#: Each name with its label. MVHA's are in the order of its paper's table.
MVHA_NAMES = {
    "cnn": "CNN",
    "cnn-lstm": "CNN-LSTM",
    "cnn-fattn": "CNN-FAttn",
    "clstm-fattn": "CLSTM-FAttn",
    "clstm-tattn": "CLSTM-TAttn",
    "mvha": "MVHA",
}
ATTENTION_NAMES = {
    name + suffix: label + suffix.upper()
    for name, label in _TRUNKS.items()
    for suffix in ("", "-se", "-nl", "-cbam")
} | {"transformer": "Transformer"}
LABELS = {SVAR_CNN: "SVAR-CNN", **MVHA_NAMES, **ATTENTION_NAMES}


def checked_name(model: object) -> str:
    name = str(model).strip().lower().replace("_", "-")
    if not isinstance(model, str) or name not in LABELS:
        raise ValueError(f"model must be one of {', '.join(LABELS)}, got {model!r}")
    return name
