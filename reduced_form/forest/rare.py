"""When a tree may set a rare group apart.

As in grf, a child needs 5% of its parent, since the best cut of pure noise lies near an end. That
alone would hide every rare group, so a smaller child passes if its gain is clearly beyond noise.
"""

import numpy as np

from reduced_form.forest.compiling import compiled, inlined

SMALLEST_CHILD = 0.05  # as a share of its parent
# In squared standard errors, what a smaller child must gain, beyond the luck of many columns.
RARE_FLAG, RARE_TAIL, RARE_VALUE = 3.0, 6.0, 12.0
FEWEST_WITNESSES = 3.0  # how many like residuals a rare group needs, since one may be an outlier
HEAD_START = 10.0  # what is clear but rests on few rows goes first: other splits would thin them

# Each row's cluster, and zeros for three sums over each. Both are empty if rows are independent.
Clusters = tuple[np.ndarray, np.ndarray]


@inlined
def is_rare(share: float) -> bool:
    return min(share, 1 - share) < SMALLEST_CHILD


@compiled
def stands_out(
    column: np.ndarray,
    low: int,
    high: int,
    rows: np.ndarray,
    targets: np.ndarray,
    clusters: Clusters,
    bar: float,
) -> bool:
    """Whether the rows in bins `low` to `high` gain over `bar`, and not by an outlier or two.

    The bar rises by the group's design effect, as rows of one cluster may be alike by chance.
    """
    total = own = own_squares = weight = squares = 0.0
    for at in range(len(rows)):
        inside, target = low <= column[rows[at]] <= high, targets[at, 0]
        total, own_squares = total + inside * target, own_squares + inside * target**2
        own, weight = own + inside * targets[at, 1], weight + targets[at, 1]
        squares += target**2
    if total**2 <= FEWEST_WITNESSES * own_squares or own >= weight:
        return False
    shared = _shared_variance(column, low, high, rows, targets, clusters)
    return total**2 > bar * own * (weight - own) * (1 + shared / (squares * own / weight))


@compiled
def _shared_variance(
    column: np.ndarray,
    low: int,
    high: int,
    rows: np.ndarray,
    targets: np.ndarray,
    clusters: Clusters,
) -> float:
    """The node's covariance within clusters, times the group's pairs of rows that share one."""
    cluster, sums = clusters
    if not len(cluster):
        return 0.0
    products = pairs = own_pairs = 0.0
    for at in range(len(rows)):
        place, target, weight = cluster[rows[at]], targets[at, 0], targets[at, 1]
        own = weight * (low <= column[rows[at]] <= high)
        products += target * sums[place, 0]
        pairs += weight * sums[place, 1]
        own_pairs += 2 * own * sums[place, 2]
        sums[place, 0] += target
        sums[place, 1] += weight
        sums[place, 2] += own
    for row in rows:
        sums[cluster[row], 0] = sums[cluster[row], 1] = sums[cluster[row], 2] = 0
    return products / pairs * own_pairs if products > 0 else 0.0
