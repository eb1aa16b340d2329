"""What the pipeline asks of a learner, and gets back. Everything here is in standardised units."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import IntEnum
from typing import ClassVar

import numpy as np

from fastrbf._data.dataset import Dataset
from fastrbf._data.split import Split
from fastrbf._learners.network.all_rows import AllRows
from fastrbf._model.covariance import Covariance, Posterior
from fastrbf._runtime.budget import Budget
from fastrbf._solver.result import Result
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork


class Roughness(IntEnum):
    """How much a kind of fit's gradients suffer from noise, at an equal error."""

    LINEAR = 0
    SHARED_WIDTHS = 1
    FREE_UNITS = 2
    LOCAL_UNITS = 3


@dataclass(frozen=True, eq=False)
class Fit:
    network: RBFNetwork | None  # None if it diverged, or if no time was left to begin
    history: Result = field(default_factory=Result)
    residuals: Floats = field(default_factory=lambda: np.empty(0))  # out of sample, on the split's rows
    roughness: Roughness = Roughness.LINEAR
    covariance: Covariance | None = None  # if it is a Gaussian process
    # If that was solved exactly: its posterior, and the variances that the split's rows had when held out.
    posterior: Posterior | None = None
    variances: Floats = field(default_factory=lambda: np.empty(0))

    def refit(self, data: Dataset, table: AllRows | None, budget: Budget) -> Fit:
        """Learn from the rows that were held out too, or from the whole `table` if the data are a sample of one."""
        return self


class Learner(ABC):
    """Only `fit` is required. The scheduler uses the rest."""

    # Whether one fit gives the residuals of every fold. If not, there is one fit for each, which holds out its rows.
    validates_all_folds: ClassVar[bool] = False

    @abstractmethod
    def fit(self, data: Dataset, split: Split, budget: Budget, rng: np.random.Generator) -> Fit:
        """Learn from the data, in such a way that the residuals on the split's rows are out of sample."""

    def estimate_cost(self, data: Dataset) -> float:
        """Multiplications in `fit`, to within a small factor."""
        return data.X.size

    def create_pilot(self) -> Learner | None:
        """A cheap version, for the first round of successive halving. None if similar learners' pilots stand for it."""
        return self

    def extend_pilot(self, pilot_fit: Fit) -> Learner:
        """The pilot for the second round, if it is a network's."""
        raise NotImplementedError

    @property
    def pilot_handicap(self) -> float:
        """The factor on the pilot's mean squared error when candidates are ranked."""
        return 1.0

    def is_decisive(self, pilot_fit: Fit) -> bool:
        """Whether the pilot shows data of a kind on which, if it leads by far, no other candidate need be tried."""
        return False

    def continue_from(self, pilot_fit: Fit, best_network_fit: Fit) -> Learner | None:
        """The learner that continues from the pilot's work, or None if that showed it to be unsuitable."""
        return self

    def adapt_to(self, winning_fit: Fit) -> Learner:
        """This learner, given the pilot of whichever learner beat the networks."""
        return self
