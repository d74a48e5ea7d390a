"""The directions in which a first stage would differ in another sample.

A unit is what was sampled independently: a cluster, or a person. A first stage's variance is the
sum over units of the square of each one's influence on it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse

from dpsjax.layout.people import People
from dpsjax.model.declaration import Model
from dpsjax.model.primitives import primitives_of
from dpsjax.results.first_stage import FirstStage
from dpsjax.results.specification import Declared

ByUnit = Float[np.ndarray, "unit parameter"]


@dataclass(frozen=True)
class Units:
    people: People
    of_person: np.ndarray
    shift: np.ndarray  # [person]: the standard deviation of their copies, from sample to sample
    correction: float  # of a variance, for few clusters

    @classmethod
    def of(cls, people: People, times_drawn: np.ndarray | float = 1.0) -> "Units":
        """In a bootstrap draw, a person's cluster stands for `times_drawn` independent ones."""
        if people.cluster is None or people.clusters is None:
            return cls(people, np.arange(len(people.copies)), np.sqrt(people.copies), 1.0)
        shift = people.copies / np.sqrt(np.maximum(times_drawn, 1))
        return cls(people, people.cluster, shift, people.clusters / (people.clusters - 1))

    @property
    def level(self) -> np.ndarray:
        """The pattern, of length one, that draws more of everybody. That is no other sample."""
        copies, shift = (np.bincount(self.of_person, x) for x in (self.people.copies, self.shift))
        found = copies / np.where(shift > 0, shift, 1)
        return found / np.linalg.norm(found)

    def sums(self, by_history: np.ndarray) -> np.ndarray:
        """Centred, so that their products sum to a sandwich's meat."""
        people = self.people
        centred = by_history - np.average(by_history, axis=0, weights=people.history_weights)
        members = self.shift * people.sampling, (self.of_person, people.sample.history_of_person)
        shape = self.of_person.max() + 1, len(by_history)
        return sparse.csr_array(members, shape) @ centred * np.sqrt(self.correction)


class SamplingError(NamedTuple):
    first_stage: FirstStage
    with_scores: Float[np.ndarray, "parameter direction"]  # their covariance


def fixed_values(model: Model) -> np.ndarray:
    """A first stage may declare its estimate as a fixed parameter. The others are zero here."""
    own = [x * each.fixed for name, each in model.parameters.items() for x in model.starts(name)]
    return np.pad(np.array(own, dtype=float), (0, len(model.parameter_names) - len(own)))


def what_differs(declared: Declared, probe: Declared) -> tuple[list[str], bool]:
    model, frames = declared.model, (declared.frame, probe.frame)
    read = dict.fromkeys([*model.covariates, *model.types.shares, *model.outcomes])
    columns = [
        name
        for name in read
        if name in declared.frame
        and not frames[0][name].equals(frames[1][name])
        and difference(*(each[name].to_numpy(float) for each in frames)).any()
    ]
    old, new = ((primitives_of(x), x.discount, x.shock_scale) for x in (model, probe.model))
    return columns, old != new


def difference(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(new - old) > 1e-13 * np.abs(old), new - old, 0)
