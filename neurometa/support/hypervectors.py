"""Hypervectors: long vectors of ±1, in which binding (XOR) is a product and bundling a majority."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from neurometa.support.arrays import Array, read_only

# Beyond these quantiles a coordinate takes its outermost level, so that outliers waste none.
_RANGE = (0.01, 0.99)


@lru_cache(maxsize=32)
def random_vectors(key: str, count: int, dimensions: int) -> Array:
    """(count, dimensions) random signs. They come from a hash, so no release can change them."""
    size = count * dimensions
    stream = hashlib.shake_256(key.encode()).digest(-(-size // 8))
    bits = np.unpackbits(np.frombuffer(stream, np.uint8), count=size)
    return read_only(2 * bits.reshape(count, dimensions).astype(np.float32) - 1)


def majority(votes: Array, key: str) -> Array:
    """The sign of each sum of votes. A fixed random vector breaks ties."""
    ties = random_vectors(f"{key}/ties", 1, votes.shape[-1])[0]
    return np.where(votes == 0, ties, np.sign(votes)).astype(np.float32, copy=False)


def hamming(first: Array, second: Array) -> Array:
    """The share of dimensions in which each of `first` differs from each of `second`."""
    return np.asarray((1 - (first @ second.T).astype(np.float64) / first.shape[-1]) / 2)


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns embeddings into hypervectors, so that near embeddings get near hypervectors.

    Each coordinate's level is bound to a random vector for its position, and these are bundled.
    Each level flips one more block of the lowest level's vector, so near levels are alike.
    """

    key: str
    dimensions: int
    edges: Array
    """(levels − 1, coordinates): the values at which each coordinate moves up a level."""

    @classmethod
    def fit(cls, key: str, dimensions: int, levels: int, embeddings: Array) -> "Encoder":
        low, high = np.quantile(embeddings.astype(np.float64), _RANGE, axis=0)
        return cls(key, dimensions, np.linspace(low, high, levels + 1)[1:-1])

    @property
    def tag(self) -> Array:
        """A vector to bind this encoder's output to, before it is bundled with that of others."""
        return np.asarray(random_vectors(f"{self.key}/tag", 1, self.dimensions)[0])

    def __call__(self, embeddings: Array) -> Array:
        # In one block a level vector is only + or −, so binding and bundling is a matrix product.
        positions = random_vectors(f"{self.key}/positions", self.edges.shape[1], self.dimensions)
        blocks = np.array_split(positions, len(self.edges), axis=1)
        votes = [
            np.where(embeddings > edge, np.float32(-1), np.float32(1)) @ block
            for edge, block in zip(self.edges, blocks, strict=True)
        ]
        return majority(np.hstack(votes), self.key)
