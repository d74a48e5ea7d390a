"""Cuts the work into tiles of one shape, so that code compiles once and memory stays bounded.

Profiles that start from similar states form a group and are solved side by side, one to a *lane*.
An *item* is a node that some member of a group can reach. A tile holds the items of a few groups,
latest period first, in *blocks* that do not span periods, and a *slot* for each of their histories.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from dpsjax.layout.graph import Graph
from dpsjax.layout.grouping import distinct, rank_by_start, rank_within, reach, regrouped
from dpsjax.layout.sample import ABSENT, UNSEEN, Sample
from dpsjax.layout.trellis import Trellis
from dpsjax.layout.trellis_tiles import Homes, Places, TileTrellis, dealt, rounded_up
from dpsjax.runtime.devices import Sizes
from dpsjax.runtime.threads import MOST_TOGETHER
from evaluation.errors import InputError

MOST_ITEMS = 60_000_000
FEW_ARRAYS, FEW_EDGES = 22, 6  # that many items may have; with more, there is room for fewer
MOST_SEEN = 100_000_000  # in a tile: observations times types times what is read at each
FEWEST_LANES = 192  # over all tiles, as the optimiser estimates curvature from their scores


class Items(NamedTuple):
    state: Int[Any, "variable item"]
    group: Int[Any, " item"]


class Tile(NamedTuple):
    """Values are stored for the terminal items, then the others; `successors` points into that."""

    terminal: Items
    items: Items
    successors: Int[Any, "edge block item_in_block"]
    covariates: Float[Any, "covariate group lane"]
    lane: Int[Any, " slot"]
    observed: Int[Any, "step slot"]  # the item of each observation
    choice: Int[Any, "step slot"]
    share_terms: Float[Any, "term slot"]
    outcomes: Any = None  # [outcome, step, slot]
    following: Any = (
        None  # [step, slot]: where the next period was seen, if moves are scored; or -1
    )
    policy: Any = None  # [choice, item, type, lane], in place of the best choices
    trellis: TileTrellis | None = None  # if anything is unseen


@dataclass(frozen=True)
class Tiling:
    tiles: Tile  # with a leading axis of tiles on every array
    place: tuple[np.ndarray, np.ndarray]  # each history's tile and slot
    together: int  # calls that are worth running as one
    places: Places | None = None

    @property
    def count(self) -> int:
        return len(self.tiles.choice)

    def scatter(self, by_history: np.ndarray) -> np.ndarray:
        """[history, ...] to [tile, slot, ...], with zeros in empty slots."""
        spread = np.zeros(self.tiles.lane.shape + by_history.shape[1:])
        spread[self.place] = by_history
        return spread

    def gather(self, by_slot: np.ndarray) -> np.ndarray:
        """[tile, ..., slot] to [history, ...]."""
        tile, slot = self.place
        return by_slot[tile, ..., slot]


class _Grouping(NamedTuple):
    lanes: int
    group: np.ndarray  # [profile]
    lane: np.ndarray
    item_group: np.ndarray
    item_node: np.ndarray
    tile_of_group: np.ndarray
    turn_of_group: np.ndarray


def _by_reach(sample: Sample, graph: Graph, types: int, sizes: Sizes) -> _Grouping:
    profiles = sample.covariates.shape[1]
    rank = rank_by_start(sample, graph)

    # A trial grouping measures the work. The count of tiles never depends on the machine's cores,
    # so neither does the order of any sum.
    lanes = min(profiles, sizes.lanes)
    work = len(reach(graph, (rank // lanes)[sample.profile])[0]) * types * lanes
    # Each further choice or branch adds arrays, and a tile's scratch memory must stay small.
    arrays = max(graph.arrays - 2, 3)
    count = sizes.tile_count(work * arrays // 3, profiles)
    groups_a_tile = max(1, round(profiles / max(count * sizes.lanes, FEWEST_LANES)))
    lanes = math.ceil(profiles / (count * groups_a_tile))
    lanes += -lanes % 8 if lanes > 16 else 0  # whole vector registers
    group, lane = np.divmod(regrouped(sample, graph, rank, lanes), lanes)
    count = min(count, group.max() + 1)

    item_group, item_node = reach(graph, group[sample.profile])
    # Dealing ignores the choices, and slots are rounded up, so redrawn outcomes keep the shape.
    cells = distinct(sample.profile * len(graph.period) + graph.observed[0]) // len(graph.period)
    turns = _deal(np.bincount(item_group), np.bincount(group[cells]), count)
    return _Grouping(lanes, group, lane, item_group, item_node, *turns)


def _whole_graphs(sample: Sample, graph: Graph, types: int, sizes: Sizes) -> _Grouping:
    """With no horizon a tile is one group, with every node, and each lane has a matrix."""
    profiles, nodes = sample.covariates.shape[1], len(graph.period)
    count = sizes.tile_count(profiles * types * nodes * max(nodes, graph.arrays), profiles)
    lanes = math.ceil(profiles / count)
    group, lane = np.divmod(np.arange(profiles), lanes)
    tiles = np.arange(group.max() + 1)
    items = tiles.repeat(nodes), np.tile(np.arange(nodes), len(tiles))
    return _Grouping(lanes, group, lane, *items, tiles, np.zeros_like(tiles))


def _refuse_too_many(sample: Sample, graph: Graph, types: int, sizes: Sizes) -> None:
    profiles, nodes = sample.covariates.shape[1], len(graph.period)
    breadth = max(graph.arrays / FEW_ARRAYS, 1)
    items = profiles * nodes / np.clip(sizes.tile / (nodes * types * breadth), 1, sizes.lanes)
    if items * max(len(graph.successors) / FEW_EDGES, 1) > MOST_ITEMS:
        raise InputError(
            f"{profiles:,} distinct sets of covariates, with {nodes:,} states each, are too many "
            "for memory. Round or coarsen a covariate, or use it only in the type shares."
        )


def cut_into_tiles(
    sample: Sample,
    graph: Graph,
    types: int,
    sizes: Sizes,
    score_moves: bool = False,
    trellis: Trellis | None = None,
) -> Tiling:
    _refuse_too_many(sample, graph, types, sizes)
    stationary = graph.successors.shape[1] == len(graph.period)
    grouping = (_whole_graphs if stationary else _by_reach)(sample, graph, types, sizes)
    lanes, group, lane, item_group, item_node, tile_of_group, turn_of_group = grouping
    count = tile_of_group.max() + 1
    covariates = np.empty((count, len(sample.covariates), turn_of_group.max() + 1, lanes))
    covariates[:] = sample.covariates[:, :1, None]
    covariates[tile_of_group[group], :, turn_of_group[group], lane] = sample.covariates.T

    item_tile = tile_of_group[item_group]
    position, ends, blocks, block = item_node, 0, 1, len(graph.period)
    if not stationary:
        overhead = sizes.block_overhead / (types * lanes)
        position, ends, blocks, block = _schedule(
            item_tile, graph.period[item_node], count, overhead
        )
    keys = item_group * len(graph.period) + item_node

    def position_of(groups: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        return position[np.searchsorted(keys, groups * len(graph.period) + nodes)]

    # Padding repeats a real item, so the user's functions only ever see valid states.
    deciding = position >= ends
    item = np.full((count, ends + blocks * block), deciding.argmax())
    item[:, :ends] = deciding.argmin()
    item[item_tile, position] = np.arange(len(position))
    state, turn = graph.values[:, item_node[item]].swapaxes(0, 1), turn_of_group[item_group[item]]
    successors = np.zeros((count, len(graph.successors), blocks * block), dtype=np.int32)
    successors[item_tile[deciding], :, position[deciding] - ends] = position_of(
        item_group[deciding], graph.successors[:, item_node[deciding]]
    ).T

    history_tile, history_lane = tile_of_group[group[sample.profile]], lane[sample.profile]
    observed = position_of(group[sample.profile], graph.observed[: len(sample.choice)]) - ends
    slot = rank_within(history_tile, history_lane, observed[0])  # in the order of memory
    slots = rounded_up(int(slot.max()) + 1, digits=6)
    read = max(map(len, graph.edges)) if score_moves else 1
    read = max(read, len(graph.edges) if sample.outcomes is not None else 1)
    if slots * len(observed) * types * read > MOST_SEEN:
        raise InputError(
            f"{slots * len(observed):,} observations that share their covariates, each with "
            f"{types * read:,} types and choices or branches to score, are too many for memory. "
            "Use a sample of the people."
        )

    def by_slot(values: np.ndarray, filler: float, dtype: type) -> np.ndarray:
        spread: np.ndarray = np.full((count, len(values), slots), filler, dtype)
        spread[history_tile, :, slot] = values.T
        return spread

    choice = np.where(sample.known | (sample.choice == ABSENT), sample.choice, UNSEEN)
    tiles = Tile(
        terminal=Items(state[..., :ends], turn[:, :ends].astype(np.int32)),
        items=Items(state[..., ends:], turn[:, ends:].astype(np.int32)),
        successors=successors.reshape(count, -1, blocks, block),
        covariates=covariates,
        lane=by_slot(history_lane[None], 0, np.int32)[:, 0],
        observed=by_slot(observed, 0, np.int32),
        choice=by_slot(choice, ABSENT, np.int32),
        share_terms=by_slot(sample.share_terms, 0, float),
    )
    if sample.outcomes is not None:
        outcomes = [by_slot(each, np.nan, float) for each in sample.outcomes]
        tiles = tiles._replace(outcomes=np.stack(outcomes, axis=1))
    if score_moves and sample.follows is not None:
        following = np.where(sample.follows, np.roll(observed, -1, axis=0) + ends, -1)
        tiles = tiles._replace(following=by_slot(following, -1, np.int32))
    places = None
    if trellis:
        homes = Homes(tile_of_group[group], lane, lambda x, y: position_of(group[x], y), ends)
        by_tile, places = dealt(trellis, homes, sample.profile, by_slot)
        tiles = tiles._replace(trellis=by_tile)
    work = item.size * types * lanes * (len(graph.period) if stationary else 1)
    together = min(sizes.batch // work, MOST_TOGETHER) if count == 1 else 1
    return Tiling(tiles, (history_tile, slot), together, places)


def _deal(items: np.ndarray, cells: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each group's tile, and its turn there. In each turn, larger groups go to emptier tiles."""
    size = items / items.sum() + cells / cells.sum()
    tile, turn = np.empty((2, len(size)), dtype=np.int64)
    load = np.zeros(count)
    order = np.argsort(-size, kind="stable")
    for number, begin in enumerate(range(0, len(order), count)):
        groups = order[begin : begin + count]
        tile[groups], turn[groups] = np.argsort(load, kind="stable")[: len(groups)], number
        load[tile[groups]] += size[groups]
    return tile, turn


def _schedule(
    tile: np.ndarray, period: np.ndarray, count: int, overhead: float
) -> tuple[np.ndarray, int, int, int]:
    """Each item's position in its tile; the number of terminal items and blocks; a block's size."""
    stage = period.max() - period
    stages = stage.max() + 1
    widths = np.bincount(tile * stages + stage, minlength=count * stages).reshape(count, stages)

    def blocks_by_stage(block: int) -> np.ndarray:
        return -(-widths[:, 1:] // block)

    def blocks(block: int) -> int:
        return int(blocks_by_stage(block).sum(axis=1).max())

    candidates = np.unique(np.geomspace(1, widths[:, 1:].max(), 40).round().astype(int))
    block = min(candidates.tolist(), key=lambda size: blocks(size) * (size + overhead))
    ends = int(widths[:, 0].max())
    padded = np.column_stack([np.full(count, ends), blocks_by_stage(block) * block])
    begins = padded.cumsum(axis=1) - padded
    return begins[tile, stage] + rank_within(tile * stages + stage), ends, blocks(block), block
