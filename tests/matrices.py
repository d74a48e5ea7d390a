"""Weighted least squares with CR2 errors, from the textbook's full matrices."""

import numpy as np
import pandas as pd


def indicators(values):
    return pd.get_dummies(np.asarray(values)).to_numpy(float)


def cr2(y, term, others, weights=None, cluster=None):
    """The slope of `term`, its error and its degrees of freedom, for noise of equal size."""
    y, count = np.asarray(y, float), len(y)
    weights = np.ones(count) if weights is None else np.asarray(weights, float)
    design, root = np.column_stack([term, *others]).astype(float), np.sqrt(weights)
    solver = np.linalg.pinv(design * root[:, None], rcond=1e-10) * root
    residual_maker = np.eye(count) - design @ solver
    columns = []
    for members in indicators(range(count) if cluster is None else cluster).T > 0:
        own = residual_maker[members]
        sizes, basis = np.linalg.eigh(own @ own.T)
        basis, sizes = basis[:, sizes > 1e-9], sizes[sizes > 1e-9]
        columns.append(own.T @ (basis / np.sqrt(sizes)) @ basis.T @ solver[0, members])
    columns = np.array(columns)
    sizes = np.linalg.eigvalsh(columns @ columns.T)
    return solver[0] @ y, np.linalg.norm(columns @ y), sizes.sum() ** 2 / (sizes**2).sum()
