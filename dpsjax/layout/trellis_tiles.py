"""Deals a trellis to the tiles that solve its people's profiles, in arrays of one shape."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from dpsjax.layout.grouping import rank_within
from dpsjax.layout.sample import ABSENT
from dpsjax.layout.trellis import CERTAIN, NONE, RESERVED, SPARE, Trellis
from evaluation import columns

BLOCKS_A_LAYER = 3  # more would pad less, and turn the filter's loop more often
SMALL = 2048  # entries, whose padding costs next to nothing


class Lookups(NamedTuple):
    """The distinct things that a tile's arcs ask of the solved model. The first is a blank."""

    item: Int[Any, " entry"]
    lane: Int[Any, " entry"]
    choice: Int[Any, " entry"]
    detail: Any = None  # the outcomes [outcome, entry] of an option; a move's following item


class TileTrellis(NamedTuple):
    """Arcs lie in blocks that do not span layers."""

    source: Int[Any, "block arc"]
    target: Int[Any, "block arc"]
    option: Int[Any, "block arc"]
    move: Int[Any, "block arc"]  # among the moves, and after those the hidden starts
    options: Lookups
    moves: Lookups
    starts: Lookups | None
    last_cells: Int[Any, " end"]
    end: Int[Any, "step slot"]  # among those
    entry: Int[Any, " slot"] | None  # likewise
    cells: Any  # only its length matters


class Places(NamedTuple):
    """Where a trellis's cells and arcs lie in their tiles."""

    cell: np.ndarray
    arc: tuple[np.ndarray, np.ndarray]


class Homes(NamedTuple):
    """Where each profile is solved."""

    tile: np.ndarray
    lane: np.ndarray
    item_of: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of profiles and nodes
    terminal_items: int


def rounded_up(size: int, digits: int) -> int:
    """To so many binary digits, so that other data of about the same size compile nothing anew."""
    return size + -size % (1 << max(size.bit_length() - digits, 0))


def _room(size: int) -> int:
    return rounded_up(size, 1 if size < SMALL else 4)


def dealt(
    trellis: Trellis, homes: Homes, profile: np.ndarray, by_slot: Callable[..., np.ndarray]
) -> tuple[TileTrellis, Places]:
    """`profile` is each history's, and `by_slot` lays out an array [step, history]."""
    arcs, options, count = trellis.arcs, trellis.options, homes.tile.max() + 1
    tile = homes.tile[options.profile[arcs.option]]

    def table(option: np.ndarray, detail: np.ndarray) -> tuple[Lookups, np.ndarray]:
        """Of these options, each with a detail; and each one's entry."""
        keys = [options.profile[option], options.node[option], options.choice[option]]
        kind, example = _kinds([*keys, detail])
        own, node, choice = (each[example] for each in keys)
        at = homes.tile[own], 1 + rank_within(homes.tile[own])
        item = homes.item_of(own, node) - homes.terminal_items
        fields = (item, 0), (homes.lane[own], 0), (choice, ABSENT), (detail[example], NONE)
        return Lookups(*(_padded(count, at, *each) for each in fields)), at[1][kind]

    used = np.zeros(len(options.node), dtype=bool)
    used[arcs.option] = True
    scored, entry = np.flatnonzero(used & options.scored), np.zeros(len(used), np.int64)
    of_options, entry[scored] = table(scored, options.outcomes[scored])
    outcomes = None
    if trellis.outcomes is not None:
        outcomes = np.pad(trellis.outcomes, ((0, 0), (0, 1)), constant_values=np.nan)
        outcomes = outcomes[:, of_options.detail].swapaxes(0, 1)

    starting, move = options.choice[arcs.option] == ABSENT, np.zeros(len(tile), np.int64)
    moving = ~starting & (arcs.following != NONE)
    following = homes.item_of(options.profile[arcs.option[moving]], arcs.following[moving])
    of_moves, move[moving] = table(arcs.option[moving], following)
    of_starts = None
    if starting.any():
        of_starts, move[starting] = table(arcs.option[starting], arcs.following[starting])
        move[starting] += of_moves.item.shape[1]

    ends = trellis.end if trellis.entry is None else np.vstack([trellis.end, trellis.entry])
    size = max(ends.max(), trellis.candidates.cell.max(initial=0), SPARE) + 1
    tile_of_cell = np.full(max(size, arcs.target.max(initial=0) + 1), NONE)
    tile_of_cell[arcs.target] = tile
    cell, real = np.arange(len(tile_of_cell)), tile_of_cell != NONE
    cell[real] = RESERVED + rank_within(tile_of_cell[real])

    end_tile = np.broadcast_to(homes.tile[profile], ends.shape).ravel()
    kind, example = _kinds([end_tile, ends.ravel()])
    at = end_tile[example], 1 + rank_within(end_tile[example])
    last_cells = _padded(count, at, cell[ends.ravel()[example]], CERTAIN)

    place, shape = _in_blocks(tile, arcs.layer, count)
    fields = (cell[arcs.source], CERTAIN), (cell[arcs.target], SPARE), (entry[arcs.option], 0)
    by_arc: Any = [_padded(count, place, x, filler, shape) for x, filler in (*fields, (move, 0))]
    cells = np.zeros((count, _room(int(cell[real].max(initial=SPARE)) + 1)), np.int8)
    end = by_slot(at[1][kind].reshape(ends.shape), 0, np.int32)
    end, entry_of_slot = (end, None) if trellis.entry is None else (end[:, :-1], end[:, -1])
    lookups = of_options._replace(detail=outcomes), of_moves, of_starts
    return TileTrellis._make([*by_arc, *lookups, last_cells, end, entry_of_slot, cells]), Places(
        cell, place
    )


def _kinds(keys: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return columns.distinct_rows(keys, len(keys[0])) if len(keys[0]) else (keys[0], keys[0])


def _padded(
    count: int, at: Any, values: np.ndarray, filler: int, shape: tuple[int, ...] = ()
) -> np.ndarray:
    shape = shape or (_room(int(at[1].max(initial=0)) + 1),)
    found = np.full((count, int(np.prod(shape))), filler, np.int32)
    found[at] = values
    return found.reshape(count, *shape)


def _in_blocks(tile: np.ndarray, layer: np.ndarray, count: int) -> tuple[Any, tuple[int, int]]:
    """Each arc's tile and position; the number of blocks, and their size."""
    layers = int(layer.max(initial=0)) + 1
    widths = np.bincount(tile * layers + layer, minlength=count * layers).reshape(count, layers)
    size = 1 << int(widths.sum(axis=1).max() // (2 * BLOCKS_A_LAYER * layers)).bit_length()
    padded = -(-widths // size) * size
    position = (padded.cumsum(axis=1) - padded)[tile, layer] + rank_within(tile * layers + layer)
    blocks = max(int(padded.sum(axis=1).max()) // size, 1)
    return (tile, position), (rounded_up(blocks, 1 if blocks * size < SMALL else 3), size)
