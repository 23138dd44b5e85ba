"""What the control benchmarks share: MNIST, numbers with a check digit, and a small MLP."""

import numpy as np

import neurometa as nm


def mnist(data, part):
    """(rows, 28, 28) images from 0 to 1, and their labels."""
    with np.load(data / "mnist" / f"{part}_images.npz") as file:
        return file["images"].astype(np.float32) / 255, file["labels"].astype(np.int64)


def checksum(length):
    heads = {"digit": {"shape": [length], "classes": list(range(10))}}
    return nm.Knowledge(heads, {"checksum": "luhn(digit)"})


def numbers(labels, count, length, rng):
    """(count, length) positions of images that spell valid Luhn numbers. Images may recur."""
    digits = rng.integers(10, size=(count, length))
    doubled = np.arange(length - 1)[::-1] % 2 == 0
    body = digits[:, :-1] * (1 + doubled)
    digits[:, -1] = -(body // 10 + body % 10).sum(axis=1) % 10
    sizes = np.bincount(labels)
    return np.argsort(labels)[(np.cumsum(sizes) - sizes)[digits] + rng.integers(sizes[digits])]


def new_mlp(inputs, hidden, rng):
    """Weights and biases, layer by layer."""
    layers = [(inputs, hidden), (hidden, 10)]
    pairs = [(rng.normal(0, n**-0.5, (n, m)), np.zeros(m)) for n, m in layers]
    return [array.astype(np.float32) for pair in pairs for array in pair]


def forward(mlp, x):
    """The hidden layer, and the logits."""
    hidden = np.maximum(x @ mlp[0] + mlp[1], 0)
    return hidden, hidden @ mlp[2] + mlp[3]


def accuracy(mlp, x, y):
    return 100 * float((forward(mlp, x)[1].argmax(axis=-1) == y).mean())


def trained(mlp, x, y, epochs, rate, rng, momentum=0.0, batch=32):
    """A copy of the MLP after stochastic gradient descent on the cross-entropy."""
    mlp, velocity = [array.copy() for array in mlp], [0.0] * len(mlp)
    for _ in range(epochs):
        for rows in np.array_split(rng.permutation(len(y)), max(len(y) // batch, 1)):
            hidden, logits = forward(mlp, x[rows])
            error = np.exp(logits - logits.max(axis=1, keepdims=True))
            error /= error.sum(axis=1, keepdims=True)
            error[np.arange(len(rows)), y[rows]] -= 1
            error *= rate / len(rows)
            back = (error @ mlp[2].T) * (hidden > 0)
            steps = x[rows].T @ back, back.sum(axis=0), hidden.T @ error, error.sum(axis=0)
            for layer, step in enumerate(steps):
                velocity[layer] = momentum * velocity[layer] + step if momentum else step
                mlp[layer] -= velocity[layer]
    return mlp
