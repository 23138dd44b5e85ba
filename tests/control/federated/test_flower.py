"""Both strategies under Flower's own loops. The legacy one runs over gRPC on loopback."""

import os
import signal
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import neurometa as nm
from neurometa.control import Trust

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
flwr = pytest.importorskip("flwr")

START = np.zeros(50, np.float32)
FAULTS = [None] * 5 + ["noise", "nan", "damaged"]


def trained(weights, number):
    """Sound clients go most of the way to all ones."""
    noise = np.random.default_rng(number).normal(size=50)
    scale = {"noise": 50, "nan": np.nan}.get(FAULTS[number], 0.01)
    return (weights + 0.7 * (1 - weights) + scale * noise).astype(np.float32)


def stopping_trust():
    def predict(arrays):
        (weights,) = arrays.values()
        is_right = np.linspace(0, 0.95, 50) < weights
        return nm.Predictions.from_labels(is_right, classes=[False, True])

    return Trust(predict, price=0.01, patience=1)


def check(trust, weights, rounds_trained):
    assert weights == pytest.approx(1, abs=0.06)
    assert len(trust.excluded) == 3
    assert rounds_trained == trust.rounds == 4
    dropped = {event.reason[:9] for event in trust.events if event.action == "dropped"}
    assert dropped == {"its reply", "the array"}


@pytest.fixture
def own_signal_handlers():
    """Flower's server replaces them."""
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    yield
    for number, handler in handlers.items():
        if signal.getsignal(number) != handler:
            signal.signal(number, handler)


@pytest.mark.usefixtures("own_signal_handlers")
def test_the_legacy_strategy_on_loopback():
    common, calls = flwr.common, []

    class Client(flwr.client.Client):
        def __init__(self, number):
            self.number = number

        def fit(self, ins):
            calls.append(self.number)
            (weights,) = common.parameters_to_ndarrays(ins.parameters)
            parameters = common.ndarrays_to_parameters([trained(weights, self.number)])
            if FAULTS[self.number] == "damaged":
                parameters.tensors[0] = b"not an array"
            return common.FitRes(common.Status(common.Code.OK, ""), parameters, 10, {})

    def connect_once_listening(server_round):
        for thread in threads if server_round == 1 else ():
            thread.start()
        return {}

    models = []
    strategy = nm.control.LegacyTrustStrategy(
        stopping_trust(),
        initial_parameters=common.ndarrays_to_parameters([START]),
        evaluate_fn=lambda _, arrays, __: models.append(arrays[0]),
        min_fit_clients=len(FAULTS),
        min_available_clients=len(FAULTS),
        fraction_evaluate=0,
        on_fit_config_fn=connect_once_listening,
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    threads = [
        threading.Thread(
            target=flwr.client.start_client,
            kwargs={"server_address": address, "client": Client(number)},
            daemon=True,
        )
        for number in range(len(FAULTS))
    ]
    config = flwr.server.ServerConfig(num_rounds=8)
    history = flwr.server.start_server(server_address=address, strategy=strategy, config=config)
    for thread in threads:
        thread.join()
    check(strategy.trust, models[-1], calls.count(0))
    assert history.metrics_distributed_fit["excluded"] == [(1, 0), (2, 0), (3, 3), (4, 3)]


def test_the_message_strategy(monkeypatch):
    from flwr.app import ArrayRecord, Error, Message, MetricRecord, RecordDict
    from flwr.supercore.task_identity import TaskIdentity

    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
    calls = []

    def reply(message):
        number = message.metadata.dst_node_id - 100
        calls.append((message.metadata.message_type, number))
        if number == len(FAULTS):
            return Message(Error(0, "out of memory"), reply_to=message)
        (weights,) = message.content["arrays"].to_numpy_ndarrays()
        content = {"arrays": ArrayRecord([trained(weights, number)])}
        if FAULTS[number] != "damaged" or message.metadata.message_type == "evaluate":
            content["metrics"] = MetricRecord({"num-examples": 10})
        return Message(RecordDict(content), reply_to=message)

    class Grid:
        def get_node_ids(self):
            return range(100, 101 + len(FAULTS))

        def send_and_receive(self, messages, timeout):
            return [reply(message) for message in messages]

    strategy = nm.control.TrustStrategy(stopping_trust())
    result = strategy.start(Grid(), ArrayRecord([START]), num_rounds=8)
    check(strategy.trust, result.arrays.to_numpy_ndarrays()[0], calls.count(("train", 0)))
    assert strategy.trust.excluded == {105, 106, 107}
    assert calls.count(("evaluate", 0)) == 4


def test_bad_evaluations_are_dropped_by_the_message_strategy(monkeypatch, caplog):
    from flwr.app import Message, MetricRecord, RecordDict
    from flwr.supercore.task_identity import TaskIdentity

    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)

    def reply(node, metrics):
        content = RecordDict({} if metrics is None else {"metrics": MetricRecord(metrics)})
        return Message(content, reply_to=Message(RecordDict(), node, "evaluate"))

    bad = [None, {"loss": 1.0}, {"num-examples": 5}, {"num-examples": 0, "loss": 1.0}]
    bad += [{"num-examples": 5, "loss": loss} for loss in (np.nan, [1.0, 2.0])]
    good = [
        {"num-examples": count, "loss": loss} for count, loss in [(10, 1.0), (30, 3.0), (9, 99.0)]
    ]
    replies = [reply(node, metrics) for node, metrics in enumerate([*bad, *good], start=100)]
    strategy = nm.control.TrustStrategy()
    strategy.trust.excluded.add(108)
    assert dict(strategy.aggregate_evaluate(1, replies)) == {"loss": 2.5}
    assert all(f"client {node} was dropped" in caplog.text for node in range(100, 106))
    assert strategy.aggregate_evaluate(2, replies[:2]) is None


def test_bad_evaluations_are_dropped_by_the_legacy_strategy(caplog):
    status = flwr.common.Status(flwr.common.Code.OK, "")
    sent = {
        "nan": (np.nan, 10, {"right": 1}),
        "empty": (1.0, 0, {"right": 1}),
        "bare": (9.0, 10, {}),
        "excluded": (99.0, 10, {"right": 1}),
        "a": (1.0, 10, {"right": 4}),
        "b": (3.0, 30, {"right": 5}),
    }
    results = [
        (SimpleNamespace(cid=c), flwr.common.EvaluateRes(status, *r)) for c, r in sent.items()
    ]
    strategy = nm.control.LegacyTrustStrategy(
        evaluate_metrics_aggregation_fn=lambda each: {"right": sum(m["right"] for _, m in each)}
    )
    strategy.trust.excluded.add("excluded")
    assert strategy.aggregate_evaluate(1, results, []) == (2.5, {"right": 9})
    assert "client nan was dropped, because the metric 'loss' is not finite" in caplog.text
    assert strategy.aggregate_evaluate(2, results[:2], []) == (None, {})


@pytest.mark.parametrize("first", ["os", "os, flwr"])
def test_telemetry_and_update_checks_are_off_whichever_loads_first(first):
    code = (
        f"import {first}; from neurometa.control import TrustStrategy;"
        "from flwr.supercore import telemetry;"
        "print(telemetry.FLWR_TELEMETRY_ENABLED, os.environ['FLWR_DISABLE_UPDATE_CHECK'])"
    )
    unset = {name: value for name, value in os.environ.items() if not name.startswith("FLWR_")}
    assert subprocess.check_output([sys.executable, "-c", code], env=unset).split() == [b"0", b"1"]
