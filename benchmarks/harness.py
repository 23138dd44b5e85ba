"""What every benchmark shares: its options, its timer and its list of results."""

import argparse
import json
import math
import time
from collections.abc import Callable
from pathlib import Path


class Results:
    """Prints each figure as it comes, and keeps the JSON file up to date."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.rows: list[dict[str, object]] = []

    def add(
        self,
        name: str,
        value: float,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """Record a figure. One with no target is there for comparison."""
        bound = at_most if at_least is None else at_least
        target = None if bound is None else float(bound)
        met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        # JSON has no NaN or infinity.
        figure = float(value) if math.isfinite(value) else None
        self.rows.append({"name": name, "value": figure, "target": target, "met": bool(met)})
        sign = "≤" if at_least is None else "≥"
        goal = "" if target is None else f"  {sign} {target:g}: {'met' if met else 'MISSED'}"
        print(f"{name:<72} {value:>12.6g}{goal}", flush=True)
        if self.path:
            self.path.write_text(json.dumps(self.rows, indent=1) + "\n")


def main(description: str | None, *sections: Callable[[Path, Results], None]) -> None:
    """Run each section, or those named with `--only`, on the data folder."""
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real data")
    parser.add_argument("--json", type=Path, help="where to write the results")
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    options = parser.parse_args()
    results = Results(options.json)
    for name in options.only:
        by_name[name](options.data, results)


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The shortest of several wall times, which is the least disturbed by other processes."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
