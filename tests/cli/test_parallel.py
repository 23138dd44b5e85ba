import joblib
import numpy as np
from distributed import Client, LocalCluster

import neurometa as nm
from tests.files.helpers import assert_same_outcome


def test_a_dask_cluster_gives_the_serial_outcome(tmp_path):
    heads = {"x": {"shape": [5], "classes": range(5)}}
    knowledge = nm.Knowledge(heads, {"rule": "all_different(x) and x[0] < x[1]"})
    logits = 3 * np.random.default_rng(0).normal(size=(300, 5, 5))
    predictions = nm.Predictions.from_logits(logits, knowledge=knowledge)
    serial = nm.reasoners.MostProbable(knowledge, engine="search").repair(predictions)
    spread = nm.reasoners.MostProbable(knowledge, engine="search", n_jobs=-1)

    # Workers in threads start at once, and over TCP their work is still pickled both ways.
    options = {"host": "127.0.0.1", "protocol": "tcp://", "local_directory": str(tmp_path)}
    # Even with no dashboard, the scheduler would take port 8787 for its health checks.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None, **options
        ) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        outcome = spread.repair(predictions)
        tasks = sum(worker.state.executed_count for worker in cluster.workers.values())

    assert tasks
    assert "repaired" in serial.status
    assert_same_outcome(outcome, serial)
