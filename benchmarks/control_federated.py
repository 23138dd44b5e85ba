"""Federated MNIST on Flower's runtime, over loopback, with some clients unsound."""

import logging
import os
import socket
import threading

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"

import flwr
import numpy as np
from control_digits import accuracy, checksum, forward, mnist, new_mlp, numbers, trained
from flwr.server.strategy import FedAvg, FedMedian, FedTrimmedAvg, Krum

import neurometa as nm
from neurometa.control import LegacyTrustStrategy, Trust

SEEDS = 3
CLIENTS, UNSOUND = 20, 6
EXAMPLES = 8_000
ROUNDS = 20


class Client(flwr.client.NumPyClient):
    def __init__(self, x, y, fault, seed):
        self.x, self.y, self.fault, self.rng = x, y, fault, np.random.default_rng(seed)

    def fit(self, parameters, config):
        if self.fault == "noise":
            mlp = [a + self.rng.normal(0, 0.1, a.shape).astype(a.dtype) for a in parameters]
        else:
            y = 9 - self.y if self.fault == "flipped labels" else self.y
            mlp = trained(parameters, self.x, y, 1, 0.1, self.rng)
        return mlp, len(self.y), {"is_sound": self.fault is None}


class Watched(LegacyTrustStrategy):
    """Notes which clients are sound, for scoring only."""

    def aggregate_fit(self, server_round, results, failures):
        self.sound = {client.cid for client, result in results if result.metrics["is_sound"]}
        return super().aggregate_fit(server_round, results, failures)


def final_model(strategy, clients, seed, rounds=ROUNDS):
    """Serve on a free port of this machine, with each client in a thread."""
    models = [new_mlp(784, 32, np.random.default_rng(seed))]
    strategy.initial_parameters = flwr.common.ndarrays_to_parameters(models[0])
    strategy.evaluate_fn = lambda _, arrays, __: models.append(arrays)
    strategy.min_fit_clients = strategy.min_available_clients = len(clients)
    strategy.fraction_evaluate = 0
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def connect_once_listening(server_round):
        for client in clients if server_round == 1 else ():
            options = {"server_address": address, "client": client.to_client()}
            threading.Thread(target=flwr.client.start_client, kwargs=options, daemon=True).start()
        return {}

    strategy.on_fit_config_fn = connect_once_listening
    config = flwr.server.ServerConfig(rounds)
    server = flwr.server.Server(client_manager=flwr.server.SimpleClientManager(), strategy=strategy)
    # Clients take turns, since threads that train at once only fight over the interpreter.
    server.set_max_workers(1)
    flwr.server.start_server(server_address=address, server=server, config=config)
    return models[-1]


def unequal_shards(labels, concentration, rng):
    """Disjoint rows for each client: log-normal in size, and Dirichlet in their mix of classes."""
    sizes, is_free, shards = rng.lognormal(0, 0.8, CLIENTS), np.ones(len(labels), bool), []
    for size in EXAMPLES * sizes / sizes.sum():
        chance = rng.dirichlet([concentration] * 10)[labels] * is_free
        shards.append(rng.choice(len(labels), int(size), replace=False, p=chance / chance.sum()))
        is_free[shards[-1]] = False
    return shards


def one_seed(seed, x, y, test):
    """Yields each figure's name and value."""
    rng, knowledge = np.random.default_rng(seed), checksum(4)
    shards, skewed = (unequal_shards(y[:50_000], each, rng) for each in (1.0, 0.3))
    server_rows = x[50_000 + numbers(y[50_000:], 200, 4, rng)]

    def predict(arrays):
        logits = forward(list(arrays.values()), server_rows.reshape(-1, 784))[1]
        return nm.Predictions.from_logits(logits.reshape(-1, 4, 10), knowledge=knowledge)

    def score(strategy, fault=None, shards=shards, rounds=ROUNDS):
        clients = [
            Client(x[rows], y[rows], fault if n < UNSOUND else None, [seed, CLIENTS - n])
            for n, rows in enumerate(shards)
        ]
        return accuracy(final_model(strategy, clients, seed, rounds), *test)

    ceiling = score(FedAvg(), shards=shards[UNSOUND:])
    yield "sound clients alone: FedAvg", ceiling
    for fault in ("flipped labels", "noise"):
        own = score(strategy := Watched(Trust(predict)), fault)
        yield f"{fault}: trust", own
        yield f"{fault}: trust, points lost", ceiling - own
        yield f"{fault}: unsound clients excluded", len(strategy.trust.excluded - strategy.sound)
        yield f"{fault}: sound clients excluded", len(strategy.trust.excluded & strategy.sound)
        yield f"{fault}: FedAvg", score(FedAvg(), fault)
        yield f"{fault}: median", score(FedMedian(), fault)
        yield f"{fault}: trimmed mean", score(FedTrimmedAvg(beta=UNSOUND / CLIENTS), fault)
        yield f"{fault}: Krum", score(Krum(num_malicious_clients=UNSOUND), fault)
    yield "flipped labels: trust, no server rows", score(Watched(), "flipped labels")
    for title, parts in {"all sound": shards, "all sound, more skew": skewed}.items():
        yield f"{title}: FedAvg", score(FedAvg(), shards=parts)
        yield f"{title}: trust", score(strategy := Watched(Trust(predict)), shards=parts)
        yield f"{title}: excluded at the end", len(strategy.trust.excluded)
    trust = Trust(predict, price=0.005)
    yield "stopping at half a point a round: accuracy", score(Watched(trust), rounds=60)
    yield "stopping at half a point a round: rounds", trust.rounds


def federated(data, results):
    for name in ("flwr", "neurometa"):
        logging.getLogger(name).setLevel(logging.ERROR)
    (x, y), (test_x, test_y) = mnist(data, "train"), mnist(data, "test")
    test = test_x.reshape(-1, 784), test_y
    runs = [dict(one_seed(seed, x.reshape(-1, 784), y, test)) for seed in range(SEEDS)]
    for name in runs[0]:
        limit = 1 if name.endswith("points lost") else 0 if name.endswith("at the end") else None
        results.add(f"federated, {name}", np.mean([run[name] for run in runs]), at_most=limit)
