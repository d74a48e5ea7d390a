"""What an estimator gives the search: a function to maximise, with its slopes and curvature."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dpsjax.model.declaration import Model
from dpsjax.solver.transitions import Margins

Theta = Float[np.ndarray, " parameter"]
Directions = Float[np.ndarray, "direction parameter"]
Square = Float[np.ndarray, "direction direction"]


class Curvature(NamedTuple):
    """Without the prior."""

    information: Square  # minus the Hessian
    scores: Float[np.ndarray, "term direction"]  # whose products give a sandwich's meat


class Criterion(ABC):
    """It is on the scale of a log-likelihood: a gain of 2 is notable, and one of 0.01 is not."""

    model: Model
    weights: np.ndarray  # [history]
    share_terms: np.ndarray  # [term, history]
    margins: Margins | None = None  # if parameters could make a probability negative

    @abstractmethod
    def value_and_scores(
        self, theta: Theta, free: np.ndarray
    ) -> tuple[float, Float[np.ndarray, "lane free"]]:
        """The scores sum to the gradient. If they are of many groups, they also guide steps."""

    @abstractmethod
    def outer_product(self, theta: Theta, directions: Directions) -> Square:
        """A stand-in for the information that needs only first derivatives."""

    @abstractmethod
    def curvature(self, theta: Theta, directions: Directions) -> Curvature:
        """By which convergence is judged and errors are found."""

    @abstractmethod
    def sensitivity(self, theta: Theta, directions: Directions) -> np.ndarray:
        """Along each direction, the typical size of the slope of a person's log probabilities."""

    def mean_information(self, theta: Theta, directions: Directions) -> Square:
        """The outer product, scaled to have the squared sensitivities on its diagonal."""
        product = np.nan_to_num(self.outer_product(theta, directions))
        own, sizes = np.sqrt(np.diag(product)), self.sensitivity(theta, directions)
        ratio = np.divide(sizes, own, out=np.zeros_like(own), where=own > 0)
        return product * np.outer(ratio, ratio)

    def coarse(self) -> "Criterion | None":
        """Nearly the same criterion for far less work, if there is one."""
        return None
