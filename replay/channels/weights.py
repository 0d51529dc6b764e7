"""The Redis channel for weights. Actors pull them, as pub/sub drops a client that falls behind."""

import json
import secrets
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from qfleet.core import Array

from .connection import Address, DataLost


class Weights(NamedTuple):
    steps: int
    """The run's steps when these were published."""
    safetensors: bytes
    signal: Mapping[str, float] = {}
    """What the learner has to tell the actors' behaviour."""

    @classmethod
    def pack(cls, steps: int, arrays: Mapping[str, Array], halves: bool = True) -> "Weights":
        """If `halves`, the matrices, which are nearly all of the bytes, go at half precision."""
        most = np.finfo(np.float16).max
        halved = {
            name: array.clip(-most, most).astype(np.float16)
            for name, array in arrays.items()
            if halves and array.ndim > 1 and "weight" in name
        }
        return cls(steps, safetensors.numpy.save({**arrays, **halved}))


class WeightsChannel:
    def __init__(self, address: Address) -> None:
        self._redis = address.connect()
        self._key = f"{address.prefix}weights"
        self._pulled_version: bytes | None = None

    def publish(self, weights: Weights) -> None:
        # Versions are random, not counted, so that a learner's rewound weights are also new.
        fields = weights._asdict() | {"signal": json.dumps(weights.signal)}
        self._redis.hset(self._key, mapping={"version": secrets.token_hex(8), **fields})

    def pull(self) -> Weights | None:
        """The latest weights, unless there are none or this object has already returned them."""
        if self._redis.hget(self._key, "version") in (None, self._pulled_version):
            return None
        version, steps, safetensors, signal = self._redis.hmget(
            self._key, "version", *Weights._fields
        )
        if version is None:
            raise DataLost("the weights are gone")
        self._pulled_version = version
        return Weights(int(steps), safetensors, json.loads(signal))
