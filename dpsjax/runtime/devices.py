"""Sizes tiles for the devices, and lays them there. With several, a call runs a tile on each."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dpsjax.runtime.compiler import MOST_KERNELS, compiled, on_cpu

APART, EVERYWHERE = PartitionSpec("tile"), PartitionSpec()

Kernel = Callable[..., Any]


class Sizes(NamedTuple):
    """What suits a kind of device. Work is counted in values: items times types times lanes."""

    tile: int
    lanes: int
    block_overhead: int  # the cost of one more turn of the solver's loop
    at_once: int = 2  # the count of tiles is a multiple of this...
    unsplit: int = 0  # ...unless the work is no more than this
    batch: int = 0  # the most work in calls that run together

    def tile_count(self, work: int, profiles: int) -> int:
        wanted = math.ceil(work / self.tile)
        return 1 if work <= self.unsplit else min(wanted + -wanted % self.at_once, profiles)


def sizes_for_device() -> Sizes:
    if on_cpu():  # a tile stays in the cache
        return Sizes(tile=300_000, lanes=32, block_overhead=150, unsplit=300_000)
    small = 8_000_000
    return Sizes(128_000_000, 256, 1_000_000, jax.local_device_count(), unsplit=small, batch=small)


@dataclass(frozen=True)
class Layout:
    """Nothing is summed across devices, so their number does not change the order of any sum."""

    tiles: int
    mesh: Mesh | None

    @classmethod
    def of(cls, tiles: int) -> "Layout":
        devices = jax.local_devices()[:tiles]
        return cls(tiles, Mesh(np.array(devices), ("tile",)) if len(devices) > 1 else None)

    def place(self, by_tile: Any) -> list[Any]:
        """Arrays with a leading axis of tiles, as the arguments of each call."""
        if self.mesh is None:
            return jax.device_put([_take(by_tile, number) for number in range(self.tiles)])
        size = self.mesh.size
        calls = np.arange(-(-self.tiles // size) * size).reshape(-1, size) % self.tiles
        parts = [_take(by_tile, numbers) for numbers in calls]
        return jax.device_put(parts, NamedSharding(self.mesh, APART))

    def everywhere(self, arrays: Any) -> Any:
        return jax.device_put(arrays, self.mesh and NamedSharding(self.mesh, EVERYWHERE))

    def code(self, kernel: Kernel, hot: bool) -> Kernel:
        """It takes `(program, theta, tables, placed arguments, further arguments)`."""
        return compiled(_over(kernel, self.mesh), hot)

    def joined(self, by_call: list[Any]) -> Any:
        """The calls' outputs, with a leading axis of tiles."""
        join = np.array if self.mesh is None else lambda x: np.concatenate(x)[: self.tiles]
        return jax.tree.map(lambda *arrays: join(arrays), *by_call)


def _take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda array: array[index], tree)


@functools.lru_cache(MOST_KERNELS)
def _over(kernel: Kernel, mesh: Mesh | None) -> Kernel:
    @functools.wraps(kernel)
    def call(program: Any, theta: Any, tables: Any, placed: tuple, further: tuple) -> Any:
        if mesh is None:
            return kernel(program, theta, tables, *placed, *further)

        def on_one(theta: Any, tables: Any, own: tuple, further: tuple) -> Any:
            return _take(kernel(program, theta, tables, *_take(own, 0), *further), None)

        # Unchecked, a device's derivative stays its own, where JAX would sum it over all of them.
        specs = EVERYWHERE, EVERYWHERE, APART, EVERYWHERE
        sharded = jax.shard_map(on_one, mesh=mesh, in_specs=specs, out_specs=APART, check_vma=False)
        return sharded(theta, tables, placed, further)

    del call.__wrapped__  # or JAX would read the kernel's signature
    return call
