import json
from pathlib import Path

import numpy as np
import pytest

import physio_ext as px

Y = np.random.default_rng(0).normal(size=(4, 80, 2))


def fitted(**settings):
    return px.SwitchingVAR(np.int64(2), max_iter=5, tol=0, **{"random_state": 0} | settings).fit(Y)


def edit_manifest(folder, **changes):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("settings", [{}, {"fit_intercept": True}, {"order": 0}], ids=str)
def test_a_model_comes_back_whole(settings, tmp_path):
    model = fitted(**settings)
    model.save(tmp_path / "new" / "model")
    np.testing.assert_equal(vars(px.SwitchingVAR.load(tmp_path / "new" / "model")), vars(model))


def test_a_version_1_model_still_opens():
    model = px.SwitchingVAR.load(Path(__file__).parent / "saved" / "switching_var_v1")
    assert (model.n_modes, model.order, model.n_iter_) == (2, 1, 5)
    assert model.score([np.sin(np.arange(50.0))]) == pytest.approx(-1.179437, abs=1e-5)


def test_saving_again_replaces_the_model_and_nothing_else(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    fitted().save(tmp_path)
    fitted(order=1, random_state=np.random.RandomState(0)).save(tmp_path)
    assert px.SwitchingVAR.load(tmp_path).order == 1
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors", ".txt"]


def test_another_programs_model_is_not_overwritten(tmp_path):
    (tmp_path / "model.json").write_text('{"layers": 3}')
    with pytest.raises(ValueError, match=r"is not a saved physio_ext\.SwitchingVAR"):
        fitted().save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"layers": 3}']


def test_a_save_that_fails_halfway_keeps_the_earlier_model(tmp_path, monkeypatch):
    fitted().save(tmp_path)
    replace = Path.replace

    def disk_fills(source, target):
        if target.name == "model.json":
            raise OSError("No space left on device")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", disk_fills)
    with pytest.raises(OSError, match="No space"):
        fitted(order=1).save(tmp_path)
    assert px.SwitchingVAR.load(tmp_path).score(Y) == fitted().score(Y)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit_manifest(folder, version=2), "format version 2, but this release"),
        (lambda folder: edit_manifest(folder, sha256="../x"), "no checksum"),
        (lambda folder: edit_manifest(folder, fit={}), "is damaged: KeyError"),
        (lambda folder: (folder / "model.json").write_text("{"), "model.json is damaged"),
        (
            lambda folder: next(folder.glob("weights*")).write_bytes(b"x"),
            "does not match the check",
        ),
    ],
)
def test_damage_is_named(damage, message, tmp_path):
    fitted().save(tmp_path)
    damage(tmp_path)
    with pytest.raises(ValueError, match=message):
        px.SwitchingVAR.load(tmp_path)
