"""Train on scikit-learn's digits with ten Flower clients, three of them unsound.

The server listens on 127.0.0.1 only, and each client is a thread. This needs the `federated` extra.
"""

import argparse
import logging
import os
import socket
import threading

# Flower reads these when it is imported.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"

import flwr
import numpy as np
from scipy.special import softmax
from sklearn.datasets import load_digits

import neurometa as nm
from neurometa.control import LegacyTrustStrategy, Trust

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--quick", action="store_true", help="fewer rounds")
rounds = 15 if parser.parse_args().quick else 60

pixels, digits = load_digits(return_X_y=True)
images = pixels / 16
*shards, server_rows, test = np.split(
    np.random.default_rng(0).permutation(len(digits)),
    np.cumsum([150, 120, 60, 60, 80, 100, 100, 120, 160, 200, 300]),
)
# The server has pairs of images that it knows to show the same digit. It needs no other label.
knowledge = nm.Knowledge({"digit": {"shape": [2]}}, {"same": "digit[0] == digit[1]"})
pairs = server_rows[np.argsort(digits[server_rows])].reshape(-1, 2)
pairs = pairs[digits[pairs[:, 0]] == digits[pairs[:, 1]]]


class Client(flwr.client.NumPyClient):
    def __init__(self, rows, fault):
        self.rows, self.fault, self.rng = rows, fault, np.random.default_rng(len(rows))

    def fit(self, parameters, config):
        (weights,), x, y = parameters, images[self.rows], digits[self.rows]
        targets = np.eye(10)[9 - y if self.fault == "flipped labels" else y]
        for _ in range(10):
            weights = weights - x.T @ (softmax(x @ weights, axis=1) - targets) / len(x)
        noise = {"noise": 1.0, "not finite": np.nan}.get(self.fault, 0.0)
        return [weights + noise * self.rng.normal(size=weights.shape)], len(x), {}


def predict(arrays):
    return nm.Predictions.from_logits(images[pairs] @ arrays["0"], knowledge=knowledge)


def evaluate(server_round, arrays, config):
    return float(((images[test] @ arrays[0]).argmax(axis=1) != digits[test]).mean()), {}


def connect_once_listening(server_round):
    faults = ["flipped labels", "noise", "not finite", *[None] * 7]
    for client in map(Client, shards, faults) if server_round == 1 else ():
        options = {"server_address": address, "client": client.to_client()}
        threading.Thread(target=flwr.client.start_client, kwargs=options, daemon=True).start()
    return {}


for name in ("flwr", "neurometa.control.trust"):
    logging.getLogger(name).setLevel(logging.ERROR)
with socket.create_server(("127.0.0.1", 0)) as probe:
    address = f"127.0.0.1:{probe.getsockname()[1]}"

trust = Trust(predict, price=0.003)
strategy = LegacyTrustStrategy(
    trust,
    initial_parameters=flwr.common.ndarrays_to_parameters([np.zeros((64, 10))]),
    on_fit_config_fn=connect_once_listening,
    evaluate_fn=evaluate,
    min_fit_clients=10,
    min_available_clients=10,
    fraction_evaluate=0,
)
config = flwr.server.ServerConfig(rounds)
history = flwr.server.start_server(server_address=address, strategy=strategy, config=config)

print(*(event for event in trust.events if event.action in ("excluded", "readmitted")), sep="\n")
print(f"After {trust.rounds} rounds, {1 - history.losses_centralized[-1][1]:.1%} are right.")
print(f"Stopped, because {trust.stopped or 'the rounds ran out'}.")
