"""Random numbers. No two uses of one seed share a stream, with each other or with the user."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, *numbers: int) -> np.random.Generator:
    """A spawn key, since `default_rng([seed, 0])` is the very stream of `default_rng(seed)`."""
    key = zlib.crc32(purpose.encode()), *numbers
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
