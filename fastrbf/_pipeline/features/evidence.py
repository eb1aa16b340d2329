"""Compare encodings of the same rows by the marginal likelihood of a Gaussian process."""

import numpy as np

from fastrbf._data.dataset import Dataset, Noise
from fastrbf._data.scaling import Scaling
from fastrbf._learners.gaussian_process.hyperparameters import HyperparameterSearch
from fastrbf._learners.options import Options
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats
from fastrbf.activations import Matern52


def compute_process_loss(Z: Floats, y: Floats, weight: Floats, budget: Budget) -> float:
    """Minus its logarithm, averaged over the targets (n, k), for a few hundred distinct rows (n, d)."""
    rows = np.arange(len(Z))
    losses = []
    for target in y.T:
        raw = Dataset(Z, target.copy(), weight, np.ones(len(Z)), rows, weight, Noise())
        data = Scaling.from_dataset(raw, None, False, True).apply(raw)
        losses.append(HyperparameterSearch(data, rows, Options(), budget).fit_first_term(Matern52())[1])
    return float(np.mean(losses))
