"""The optional packages that running or training a model needs."""

from importlib.util import find_spec


def require_extra() -> None:
    """Say how to install them, if any is missing."""
    needed = ("transformers", "peft", "trl", "datasets")
    if missing := [name for name in needed if find_spec(name) is None]:
        raise ImportError(
            f"This needs {', '.join(missing)}: install neurometa with its `language` extra, "
            'by `pip install ".[language]"` in a clone.'
        )
