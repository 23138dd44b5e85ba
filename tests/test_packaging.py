"""The wheel holds the whole package and works outside the checkout, and importing it is light."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
HEAVY = {
    *("torch", "torchvision", "pytorch_lightning", "lightning", "sklearn", "scipy", "pandas"),
    *("pyarrow", "networkx", "pyod", "z3", "pysat", "numba", "jinja2", "joblib", "tqdm"),
}

MAIN_JOB = """
import json, sys
import numpy as np
import neurometa as nm

knowledge = nm.Knowledge(
    heads={"digit": {"shape": [3], "classes": range(4)}},
    rules={"check": "(digit[0] + digit[1] + digit[2]) % 4 == 0"},
)
rng = np.random.default_rng(0)
digits = rng.integers(4, size=(1000, 3))
digits[:, 2] = -digits[:, :2].sum(axis=1) % 4
logits = 2.5 * (2.5 * np.eye(4)[digits] + rng.normal(size=(1000, 3, 4)))
rows = nm.Predictions.from_logits(logits, knowledge=knowledge)

corrector = nm.Corrector(nm.cues.Violation(knowledge), nm.reasoners.MostProbable(knowledge))
corrector.fit(rows[:500], digits[:500]).save("corrector.nm")
rows[500:].save("test.npz", digits[500:])
audit = nm.audit(rows[500:], digits[500:], corrector(rows[500:]))
files = [module.__file__ for name, module in sys.modules.items() if name.startswith("neurometa")]
print(json.dumps({"verdict": audit.verdict, "fixed": audit.fixed, "files": files}))
"""


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    # From a copy, so that an old build folder cannot supply what the settings leave out.
    source, dist = tmp_path_factory.mktemp("build") / "source", tmp_path_factory.mktemp("dist")
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    shutil.copytree(ROOT, source, symlinks=True, ignore=litter)
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", dist, source)
    (path,) = dist.glob("*.whl")
    return path


def test_the_wheel_is_one_package_with_every_module_and_template(wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    expected = {
        Path(folder, name).relative_to(ROOT).as_posix()
        for folder, _, names in os.walk(ROOT / "neurometa", followlinks=True)
        for name in names
        if not name.startswith(".") and Path(folder).name != "__pycache__"
    }
    assert {"neurometa/py.typed", "neurometa/cues/__init__.py"} <= expected
    assert packed == expected


def test_the_installed_wheel_runs_the_main_job(wheel, tmp_path):
    site = tmp_path / "site"
    offline = ("--no-deps", "--no-index", "--no-compile", "--disable-pip-version-check")
    python("-m", "pip", "install", *offline, "--target", site, wheel)
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}

    result = json.loads(python("-c", MAIN_JOB, **elsewhere))
    assert result["verdict"] == "helps"
    assert [file for file in result["files"] if not Path(file).is_relative_to(site)] == []

    command = "audit test.npz --corrector corrector.nm --report report.html --json audit.json"
    python(site / "bin" / "neurometa", *command.split(), **elsewhere)
    assert json.loads((tmp_path / "audit.json").read_text("utf-8"))["fixed"] == result["fixed"]
    assert "helps" in (tmp_path / "report.html").read_text("utf-8")


def test_importing_loads_no_heavy_library():
    code = "import sys, neurometa.cli.commands; from neurometa import *; print(*sys.modules)"
    assert HEAVY & set(python("-c", code).split()) == set()


def test_a_cached_repair_loads_no_linear_algebra():
    code = """
import sys, neurometa as nm
knowledge = nm.Knowledge({"d": {"shape": [2], "classes": range(2)}}, {"odd": "sum(d) == 1"})
rows = nm.Predictions.from_probs([[[0.9, 0.1], [0.6, 0.4]]], knowledge=knowledge)
print(nm.reasoners.MostProbable(knowledge).repair(rows).text()[0], "scipy.linalg" in sys.modules)
"""
    python("-c", code)  # the first run may compile
    assert python("-c", code).split() == ["01", "False"]
