"""Many rows: time, memory when streamed, files beside pandas, and a repair on a Dask cluster."""

import contextlib
import io
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from harness import main

import neurometa as nm
from neurometa import cli

FEW, MANY = 25_000, 250_000

# A child starts with its parent's peak, so the command is started from a process that is small.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def card_probs(data, rows):
    """The real card rows, drawn again and jittered so that Parquet cannot store them only once."""
    probs = nm.read(data / "cards/test.npz")[0].probs().astype(np.float32)
    rng = np.random.default_rng(0)
    probs = probs[rng.integers(len(probs), size=rows)]
    probs *= 1 + rng.random(probs.shape, dtype=np.float32) / 100
    return probs / probs.sum(axis=-1, keepdims=True)


def card_corrector(data):
    knowledge = nm.Knowledge.load(data / "cards/knowledge.toml")
    corrector = nm.Corrector(nm.cues.Violation(knowledge), nm.reasoners.MostProbable(knowledge))
    return corrector.fit(*nm.read(data / "cards/val.npz", knowledge))


def card_columns(data, rows):
    probs = card_probs(data, rows)
    columns = {f"digit[{slot}]_prob_{n}": probs[:, slot, n] for slot, n in np.ndindex(16, 10)}
    return {"id": np.arange(rows), **columns}


def streamed_commands(data):
    """(name, [the command on few rows, on many]) for each command and kind of table."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    table = pa.table(card_columns(data, MANY))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        card_corrector(data).save(folder / "cards.nm")
        commands = {
            "repair": ["repair", "--knowledge", data / "cards/knowledge.toml"],
            "apply": ["apply", folder / "cards.nm"],
        }
        # One row group, as pandas writes it, is the hardest Parquet file to stream.
        for kind, write in [("parquet", pa.parquet.write_table), ("csv", pa.csv.write_csv)]:
            files = [folder / f"{rows}.{kind}" for rows in (FEW, MANY)]
            for file, rows in zip(files, (FEW, MANY), strict=True):
                write(table[:rows], file)
            for title, start in commands.items():
                lines = [[*start, file, "-o", folder / f"out.{kind}"] for file in files]
                yield f"{title}, {kind}", [list(map(str, line)) for line in lines]


def quietly(command):
    with contextlib.redirect_stdout(io.StringIO()):
        if cli.main(command):
            raise SystemExit(f"Failed: {command}")


def processor_seconds(work):
    """The work has one thread, and this clock does not run while other processes do."""
    start = time.process_time()
    work()
    return time.process_time() - start


def least(work):
    return min(processor_seconds(work) for _ in range(3))


def rows_scale_linearly(data, results):
    """Within one process, so that the fixed cost of starting Python does not flatter the ratio."""

    def compare(name, few, many):
        few()
        short = statistics.median(processor_seconds(few) for _ in range(3))
        long = processor_seconds(many)
        results.add(f"{name}: rows a second", MANY / long)
        results.add(f"{name}: time for {MANY:,} rows / for {FEW:,}", long / short, at_most=12)

    corrector = card_corrector(data)
    cards = nm.Predictions.from_probs(card_probs(data, MANY), knowledge=corrector.knowledge)
    compare("corrector, in memory", partial(corrector, cards[:FEW]), partial(corrector, cards))
    for name, commands in streamed_commands(data):
        compare(name, *(partial(quietly, command) for command in commands))


def apply_beside_pandas(data, results):
    """The whole of `apply`, against pandas reading its input, and also writing its output."""
    import pandas as pd
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    rows, writers = 2 * FEW, {"parquet": pa.parquet.write_table, "csv": pa.csv.write_csv}
    digits, labels = nm.read(data / "cards/val.npz")
    first_digit = nm.Predictions.from_probs(digits.probs()[:, 0])
    probs = card_probs(data, rows)[:, 0]
    narrow = {"id": [f"images/{row:07}.jpg" for row in range(rows)]}
    jobs = {
        "160 columns": (card_corrector(data), card_columns(data, rows)),
        "10 columns": (
            nm.Corrector(threshold=0.5).fit(first_digit, labels["digit"][:, 0]),
            narrow | {f"prob_{n}": probs[:, n] for n in range(10)},
        ),
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for (title, (corrector, columns)), kind in product(jobs.items(), writers):
            corrector.save("c.nm")
            read, write = getattr(pd, f"read_{kind}"), getattr(pd.DataFrame, f"to_{kind}")
            writers[kind](pa.table(columns), source := f"in.{kind}")
            own = least(partial(quietly, ["apply", "c.nm", source, "-o", out := f"out.{kind}"]))
            reading = least(partial(read, source))
            writing = least(partial(write, read(out), out, index=False))
            name = f"apply, {title}, {kind}"
            results.add(f"{name}: rows a second", rows / own)
            results.add(f"{name}: time / pandas reading", own / reading)
            results.add(f"{name}: time / pandas reading and writing", own / (reading + writing))


def streaming_is_flat(data, results):
    """Peak resident memory of the whole command. The allocator alone moves it by a few percent."""
    launcher = [sys.executable, "-c", PEAK_MEMORY, sys.executable, "-m", "neurometa"]
    per_mebibyte = 2**20 if sys.platform == "darwin" else 2**10
    for name, commands in streamed_commands(data):
        few, many = (int(subprocess.check_output([*launcher, *each])) for each in commands)
        results.add(f"{name}: peak MiB for {MANY:,} rows", many / per_mebibyte)
        results.add(
            f"{name}: peak memory for {MANY:,} rows / for {FEW:,}", many / few, at_most=1.05
        )


def dask_matches_serial(data, results):
    """Sudoku needs a search for each board, which is the work that `n_jobs` spreads."""
    import joblib
    from distributed import Client, LocalCluster, get_task_stream

    knowledge = nm.Knowledge.load(data / "sudoku/knowledge.toml")
    boards = nm.read(data / "sudoku/clues34.npz", knowledge)[0]
    serial = nm.reasoners.MostProbable(knowledge).repair(boards)
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster),
        get_task_stream() as tasks,
        joblib.parallel_config(backend="dask"),
    ):
        spread = nm.reasoners.MostProbable(knowledge, n_jobs=-1).repair(boards)
    differing = sum(a != b for a, b in zip(serial.to_records(), spread.to_records(), strict=True))
    results.add(f"dask: boards repaired, of {len(boards):,}", (spread.status == "repaired").sum())
    results.add("dask: workers that ran tasks", len({t["worker"] for t in tasks.data}), at_least=2)
    results.add("dask: boards whose outcome differs from the serial one", differing, at_most=0)


if __name__ == "__main__":
    main(__doc__, rows_scale_linearly, apply_beside_pandas, streaming_is_flat, dask_matches_serial)
