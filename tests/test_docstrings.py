"""The examples in the public docstrings run, from the names that docs/reference.md sets up."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

import neurometa

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
(SETUP,) = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)


def public(module):
    """The classes and functions that a package lists, or that a plain module defines."""
    listed = getattr(module, "__all__", ())
    for member in (getattr(module, name) for name in listed or dir(module)):
        if listed and inspect.ismodule(member):
            yield from public(member)
        elif callable(member) and (listed or inspect.getmodule(member) is module):
            yield member


@pytest.mark.filterwarnings("ignore::neurometa.errors.NeurometaWarning")
def test_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, runner = {}, doctest.DocTestRunner(verbose=False)
    exec(SETUP, names)
    for member in dict.fromkeys(public(neurometa)):
        for example in doctest.DocTestFinder().find(member, globs=names):
            runner.run(example)
    assert runner.tries > 90
    assert runner.failures == 0
