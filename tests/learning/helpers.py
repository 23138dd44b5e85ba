"""Inputs that a linear model can read: each class is a blob around its own axis."""

import numpy as np
import torch
from torch import nn

import neurometa as nm

WIDTH = 12


def blobs(codes, seed=0):
    codes = np.asarray(codes)
    noise = np.random.default_rng(seed).normal(0, 0.1, (*codes.shape, WIDTH))
    return (np.eye(WIDTH)[codes] + noise).astype(np.float32)


def linear(classes):
    torch.manual_seed(0)
    return nn.Linear(WIDTH, classes)


def addition(base=4):
    return nm.Knowledge(
        heads={
            "digit": {"shape": [2], "classes": range(base)},
            "total": {"classes": range(2 * base - 1), "given": True},
        },
        rules={"sum": "sum(digit) == total"},
    )
