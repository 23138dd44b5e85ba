"""`Trust` as a strategy for each of Flower's two interfaces.

Importing this turns Flower's telemetry and update checks off, unless the environment already says
otherwise, whether Flower was imported before it or not.
"""

import os
import sys

os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from neurometa.control.federated.evaluations import Evaluation, sound_evaluations
from neurometa.control.federated.trust import Trust
from neurometa.control.federated.updates import Arrays

try:
    from flwr import app, common, server
    from flwr.serverapp import Grid
    from flwr.serverapp.strategy import FedAvg
except ImportError as error:
    raise ImportError(
        "Federated training needs Flower: install neurometa with its `federated` extra."
    ) from error

# Flower copies this setting as it loads, which may have been earlier. The module has had two names.
for _name in {"flwr.supercore.telemetry", "flwr.common.telemetry"} & sys.modules.keys():
    vars(sys.modules[_name])["FLWR_TELEMETRY_ENABLED"] = os.environ["FLWR_TELEMETRY_ENABLED"]


class TrustStrategy(FedAvg):
    """A Flower strategy that averages the clients' models by `Trust`.

    For `strategy.start(grid, ...)` in a ServerApp. Keywords are those of Flower's FedAvg. Clients
    are known by their node ids. Once `trust.stopped`, the remaining rounds send nothing.

    Examples:
        >>> strategy = nm.control.TrustStrategy(nm.control.Trust(), fraction_train=0.5)
    """

    def __init__(self, trust: Trust | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.trust = trust or Trust()
        self._model: Arrays = {}

    def configure_train(
        self, server_round: int, arrays: app.ArrayRecord, config: app.ConfigRecord, grid: Grid
    ) -> Iterable[app.Message]:
        if self.trust.stopped:
            return []
        self._model = _unpacked(arrays)
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[app.Message]
    ) -> tuple[app.ArrayRecord | None, app.MetricRecord | None]:
        if self.trust.stopped:
            return None, None
        # A client that failed sent no update, which says nothing about its honesty.
        answered, _ = self._check_and_log_replies(replies, is_train=True, validate=False)
        updates = {
            reply.metadata.src_node_id: _decoded(partial(self._update, reply.content))
            for reply in answered
        }
        merged = self.trust.aggregate(self._model, updates)
        arrays = app.ArrayRecord({name: app.Array(array) for name, array in merged.items()})
        return arrays, app.MetricRecord({**_counts(self.trust)})

    def configure_evaluate(
        self, server_round: int, arrays: app.ArrayRecord, config: app.ConfigRecord, grid: Grid
    ) -> Iterable[app.Message]:
        if self.trust.stopped and server_round > self.trust.rounds:
            return []
        return super().configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[app.Message]
    ) -> app.MetricRecord | None:
        answered, _ = self._check_and_log_replies(replies, is_train=False, validate=False)
        contents = {reply.metadata.src_node_id: reply.content for reply in answered}
        evaluations = {node: self._evaluation(content) for node, content in contents.items()}
        sound = [contents[n] for n in sound_evaluations(evaluations, self.trust, server_round)]
        return self.evaluate_metrics_aggr_fn(sound, self.weighted_by_key) if sound else None

    def _evaluation(self, content: app.RecordDict) -> Evaluation | str:
        if len(content.metric_records) != 1:
            return "it must hold one MetricRecord"
        (metrics,) = content.metric_records.values()
        return Evaluation(metrics, metrics.get(self.weighted_by_key))

    def _update(self, content: app.RecordDict) -> tuple[Arrays, Any]:
        if len(content.array_records) != 1 or len(content.metric_records) != 1:
            raise ValueError("it must hold one ArrayRecord and one MetricRecord")
        (arrays,), (metrics,) = content.array_records.values(), content.metric_records.values()
        return _unpacked(arrays), metrics.get(self.weighted_by_key)


class LegacyTrustStrategy(server.strategy.FedAvg):
    """`TrustStrategy`, for Flower's older interface.

    For `flwr.server.strategy` and `NumPyClient`. Keywords are those of that module's FedAvg. Arrays
    are named "0", "1" and so on. Once `trust.stopped`, the remaining rounds send nothing.

    Examples:
        >>> strategy = nm.control.LegacyTrustStrategy(nm.control.Trust(), fraction_fit=0.5)
    """

    def __init__(self, trust: Trust | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.trust = trust or Trust()
        self._model: Arrays = {}

    def __repr__(self) -> str:
        return f"LegacyTrustStrategy({self.trust})"

    def configure_fit(
        self, server_round: int, parameters: common.Parameters, client_manager: server.ClientManager
    ) -> list[Any]:
        if self.trust.stopped:
            return []
        self._model = _numbered(parameters)
        return super().configure_fit(server_round, parameters, client_manager)

    def aggregate_fit(
        self, server_round: int, results: list[Any], failures: list[Any]
    ) -> tuple[common.Parameters | None, dict[str, Any]]:
        if failures and not self.accept_failures:
            return None, {}
        updates = {
            client.cid: _decoded(partial(self._update, result)) for client, result in results
        }
        merged = self.trust.aggregate(self._model, updates)
        return common.ndarrays_to_parameters(list(merged.values())), _counts(self.trust)

    def configure_evaluate(
        self, server_round: int, parameters: common.Parameters, client_manager: server.ClientManager
    ) -> list[Any]:
        if self.trust.stopped and server_round > self.trust.rounds:
            return []
        return super().configure_evaluate(server_round, parameters, client_manager)

    def aggregate_evaluate(
        self, server_round: int, results: list[Any], failures: list[Any]
    ) -> tuple[float | None, dict[str, Any]]:
        evaluations = {client.cid: self._evaluation(result) for client, result in results}
        sound = set(sound_evaluations(evaluations, self.trust, server_round))
        kept = [(client, result) for client, result in results if client.cid in sound]
        return super().aggregate_evaluate(server_round, kept, failures)

    def _evaluation(self, result: common.EvaluateRes) -> Evaluation:
        # Without a function to aggregate them, a client's other metrics are never read.
        others = result.metrics if self.evaluate_metrics_aggregation_fn else {}
        metrics = {f"metrics.{name}": value for name, value in others.items()}
        return Evaluation({"loss": result.loss, **metrics}, result.num_examples)

    @staticmethod
    def _update(result: common.FitRes) -> tuple[Arrays, Any]:
        return _numbered(result.parameters), result.num_examples


def _unpacked(record: Mapping[str, app.Array]) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}


def _numbered(parameters: common.Parameters) -> Arrays:
    return {str(n): array for n, array in enumerate(common.parameters_to_ndarrays(parameters))}


def _decoded(read: Callable[[], tuple[Arrays, Any]]) -> tuple[Arrays, Any] | str:
    try:
        return read()
    except Exception as error:
        # Damaged bytes fail in many ways, and no one client may end the training.
        return f"its reply could not be read: {error!r}"


def _counts(trust: Trust) -> dict[str, int]:
    actions = [event.action for event in trust.events if event.round == trust.rounds]
    return {
        "dropped": actions.count("dropped"),
        "doubted": actions.count("doubted"),
        "excluded": len(trust.excluded),
    }
