import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import physio_ext as px

# What each part may import from the others.
ALLOWED = {
    "reference": set(),
    "ops": {"reference", "_C"},
    "nn": {"ops"},
    "models": {"nn", "ops"},
    "io": set(),
    "cohorts": {"io"},
    "training": {"cohorts", "io", "models"},
    "evaluation": {"cohorts"},
    "runs": {"evaluation", "training", "cohorts", "models"},
    "studies": {"runs", "evaluation", "training", "cohorts", "models"},
}


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


def test_importing_the_unbuilt_source_says_what_to_do(tmp_path):
    (tmp_path / "physio_ext").mkdir()
    for module in px, px.lazy:
        shutil.copy(module.__file__, tmp_path / "physio_ext")
    # -S keeps an editable install's import hook out of it.
    assert "pip install -e ." in python("-S", "-c", "import physio_ext", cwd=tmp_path).stderr


def test_models_load_without_the_readers_trainer_or_command_line(tmp_path):
    program = "import sys, physio_ext as px; px.SwitchingVAR; print(*sys.modules)"
    loaded = set(python("-c", program, cwd=tmp_path).stdout.split())
    assert "physio_ext._C" in loaded
    assert not loaded & {"physio_ext.io", "lightning", "matplotlib", "onnx", "typer"}


@pytest.mark.parametrize("part", ALLOWED)
def test_imports_run_one_way(part):
    source = "".join(p.read_text() for p in (Path(px.__file__).parent / part).rglob("*.py"))
    imported = set(re.findall(r"(?:from|import) physio_ext(?:\.| import )(\w+)", source))
    assert imported - {part, "files", "lazy"} <= ALLOWED[part]


ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}


@pytest.mark.parametrize("page", [page for page, examples in EXAMPLES.items() if examples])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(EXAMPLES[page]), {})
