"""The `neurometa` command."""

import io
import re
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from neurometa.cli.parser import build_parser
from neurometa.errors import NeurometaError, NeurometaWarning

__all__ = ["main"]

_DONE, _UNMET, _BAD_INPUT, _BUG, _INTERRUPTED = 0, 1, 2, 3, 130
_OPTIONS = {
    "`classes`": "--classes",
    "`classes=`": "--classes",
    "`columns`": "--column",
    "`form`": "--form",
    "`sheet`": "--sheet",
    "`trusted=True`": "--trusted",
}
_ADVISED_KEYWORD = re.compile(r"\b([Pp]ass|with|leave out) (`[\w=]+`)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    # Explanations hold arrows, which a console's encoding may lack.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    options = build_parser().parse_args(argv)
    try:
        from neurometa.cli import commands

        with _plain_warnings():
            unmet = getattr(commands, options.command)(options)
    except NeurometaError as error:
        return _fail(str(error), _BAD_INPUT)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        return _fail(cause, _BAD_INPUT)
    except MemoryError:
        return _fail("Out of memory. `repair` and `apply` can stream CSV or Parquet.", _BAD_INPUT)
    except KeyboardInterrupt:
        return _fail("Interrupted.", _INTERRUPTED)
    except Exception:
        # Python's own status for this is 1, which CI would take for an unmet requirement.
        traceback.print_exc()
        return _BUG
    return _fail(unmet, _UNMET) if unmet else _DONE


def _fail(message: str, status: int) -> int:
    _say(message)
    return status


def _say(message: str) -> None:
    """Where the library advises a keyword, advise the option that stands for it here."""
    text = _ADVISED_KEYWORD.sub(lambda m: f"{m[1]} {_OPTIONS.get(m[2], m[2])}", message)
    print(f"neurometa: {text}", file=sys.stderr)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Each warning as one plain line, and only once however many chunks raise it."""
    shown: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            _say(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", NeurometaWarning)
        warnings.showwarning = show
        yield
