"""Each person's weight and cluster."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from dpsjax.layout.sample import Sample
from evaluation import columns
from evaluation.errors import InputError


@dataclass(frozen=True)
class People:
    sample: Sample
    sampling: np.ndarray  # [person], with a mean of 1
    copies: np.ndarray  # [person], the frequency weight
    cluster: np.ndarray | None  # [person]

    @property
    def weights(self) -> np.ndarray:
        return self.sampling * self.copies

    @property
    def history_weights(self) -> np.ndarray:
        return self.sample.per_history(self.weights)

    @property
    def clusters(self) -> int | None:
        return None if self.cluster is None else len(np.unique(self.cluster[self.weights > 0]))

    def score_variance(self, scores: np.ndarray) -> np.ndarray:
        """The sandwich's meat. Scores are centred, since under a prior they do not sum to zero."""
        scores = scores - np.average(scores, axis=0, weights=self.history_weights)
        if self.cluster is None or self.clusters is None:
            return (scores.T * self.sample.per_history(self.sampling * self.weights)) @ scores
        members = (self.weights, (self.cluster, self.sample.history_of_person))
        sums = scipy.sparse.csr_array(members) @ scores
        return sums.T @ sums * self.clusters / (self.clusters - 1)


def filled_within(frame: pd.DataFrame, person: str | None, names: Iterable[Any]) -> pd.DataFrame:
    """Columns that are constant for a person, with what some waves lack taken from the others."""
    lacking = [x for x in dict.fromkeys(names) if person and x in frame and frame[x].hasnans]
    if not person or not lacking:
        return frame
    own = frame.groupby(columns.group_codes(frame, person))[lacking].transform("first")
    return frame.assign(**{x: frame[x].where(frame[x].notna(), own[x].array) for x in lacking})


def row_weights(
    frame: pd.DataFrame, weights: str | None, frequency: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Sampling weights with a mean of 1, and frequency weights."""
    if frame.empty:
        raise InputError("The table has no rows.")
    sampling, copies = columns.weights(frame, weights), columns.weights(frame, frequency)
    if not (sampling * copies).any():
        raise InputError(f"No row has a positive weight in both '{weights}' and '{frequency}'.")
    return sampling / np.average(sampling, weights=copies), copies


def read_people(
    sample: Sample,
    frame: pd.DataFrame,
    weights: str | None,
    frequency: str | None,
    cluster: str | None,
) -> People:
    sampling, copies = row_weights(frame, weights, frequency)
    sampling = sample.per_person(frame, str(weights), sampling)
    copies = sample.per_person(frame, str(frequency), copies)
    codes = (
        sample.per_person(frame, cluster, columns.group_codes(frame, cluster)) if cluster else None
    )
    people = People(sample, sampling / np.average(sampling, weights=copies), copies, codes)
    if people.clusters == 1:
        raise InputError(f"Column '{cluster}' has one cluster, and clustered errors need several.")
    return people
