"""Runs kernels over a model's tiles, on whatever devices and cores this process has."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from dpsjax.layout.graph import Edges
from dpsjax.layout.tiles import Tile, Tiling
from dpsjax.model.declaration import Model
from dpsjax.model.frozen import frozen
from dpsjax.model.functions import timing_table
from dpsjax.model.primitives import primitives_of
from dpsjax.runtime.batching import Batcher
from dpsjax.runtime.compiler import compiled, on_cpu
from dpsjax.runtime.devices import Kernel, Layout
from dpsjax.runtime.precision import in_float64
from dpsjax.runtime.threads import among_others, parallel_map
from dpsjax.solver import kernels
from dpsjax.solver.values import Program
from evaluation.cores import cores

CALLS_A_PART = 16  # few enough that a core which falls idle finds some left


@dataclass(frozen=True)
class Runner:
    model: Model
    program: Program
    tiling: Tiling
    layout: Layout
    tables: Mapping[str, Array]
    tiles: list[Tile]  # for each call
    batcher: Batcher
    used: set[Kernel] = field(default_factory=set)  # shared with those made from this one

    @classmethod
    @in_float64
    def of(cls, model: Model, program: Program, tiling: Tiling, tables: Any) -> "Runner":
        layout = Layout.of(tiling.count)
        tiles = layout.place(tiling.tiles)
        batcher = _batcher(program, tiles[0], tiling)
        tables = layout.everywhere({**tables, **timing_table(model)})
        return cls(model, program, tiling, layout, tables, tiles, batcher)

    def __reduce__(self) -> tuple:
        """Another process traces the model anew, and has devices of its own."""
        tables = jax.device_get(self.tables)
        state = frozen(self.model), self.program.edges, self.tiling, tables, self.used
        return _laid_out_again, state

    @in_float64
    def with_tables(self, tables: Mapping[str, np.ndarray]) -> "Runner":
        new = {**tables, **timing_table(self.model)}  # which may have been replaced too
        return replace(self, tables={**self.tables, **self.layout.everywhere(new)})

    @in_float64
    def with_tiles(self, **fields: Any) -> "Runner":
        tiling = replace(self.tiling, tiles=self.tiling.tiles._replace(**fields))
        placed = zip(self.tiles, self.layout.place(fields), strict=True)
        tiles = [tile._replace(**new) for tile, new in placed]
        if fields.keys() == {"covariates"}:  # each call of a batch brings its own
            return replace(self, tiling=tiling, tiles=tiles)
        batcher = _batcher(self.program, tiles[0], tiling)
        return replace(self, tiling=tiling, tiles=tiles, batcher=batcher)

    def run(
        self,
        kernel: Kernel,
        theta: np.ndarray,
        weights: list[Array] | None = None,
        *further: Any,
        keep: slice = slice(None),
        hot: bool = False,
    ) -> Any:
        """The kernel's outputs, or those to `keep`, with a leading axis of tiles."""
        code = self.layout.code(kernel, hot)

        def queue(number: int) -> Any:
            outputs = self._call(code, theta, number, weights, further)
            return outputs[keep] if isinstance(outputs, tuple) else outputs

        def run_part(numbers: range) -> list[Any]:
            return jax.tree.map(np.asarray, list(map(queue, numbers)))

        calls = range(len(self.tiles))
        size = min(math.ceil(len(calls) / cores()), CALLS_A_PART) if on_cpu() else len(calls)
        parts = parallel_map(run_part, [calls[begin : begin + size] for begin in calls[::size]])
        return self.layout.joined(list(itertools.chain(*parts)))

    def compile(self, kernel: Kernel, theta: np.ndarray, weights: Any, *further: Any) -> None:
        self._call(self.layout.code(kernel, hot=False), theta, 0, weights, further)

    @in_float64
    def sums_and_lane_scores(self, theta: np.ndarray, weights: list[Array]) -> Sequence[np.ndarray]:
        kernel = kernels.logliks_and_lane_scores
        self.used.add(kernel)
        if self.tiling.together > 1 and among_others():
            call = theta, self.tables, self.tiles[0].covariates, weights[0]
            return [each[None] for each in self.batcher(call)]
        return self.run(kernel, theta, weights, keep=slice(1, None), hot=True)

    def _call(self, code: Kernel, theta: Any, number: int, weights: Any, further: tuple) -> Any:
        placed = self.tiles[number], *([weights[number]] if weights else ())
        return code(self.program, theta, self.tables, placed, further)


def _batcher(program: Program, tile: Tile, tiling: Tiling) -> Batcher:
    run = compiled(kernels.lane_scores_together, hot=True)
    return Batcher(functools.partial(run, program, tile), tiling.together)


def _laid_out_again(
    model: Model, edges: Edges, tiling: Tiling, tables: Any, used: set[Kernel]
) -> Runner:
    program = Program(primitives_of(model), edges)
    return replace(Runner.of(model, program, tiling, tables), used=used)
