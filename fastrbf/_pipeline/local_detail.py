"""Krige the networks' residuals, in the metric that they learned. It helps where rows have near neighbours.

With G the mean outer product of the ensemble's gradients, distances are measured in z = G^(1/2) x. Each row gets one
Wendland unit that reaches its `NEIGHBOURS`-th neighbour, so the design matrix is sparse, and ridge regression fits them
to the residuals. That is a Gaussian process whose range follows the density of the rows. It matches local kriging with
an exponential kernel, and unlike that it is a network, with two derivatives.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr
from scipy.spatial import KDTree

from fastrbf._data.dataset import Dataset
from fastrbf._data.weights import clip_weights
from fastrbf._learners.interface import Fit
from fastrbf._learners.options import Options
from fastrbf._pipeline.problem import Problem, Target
from fastrbf._pipeline.runs import Plan
from fastrbf._pipeline.stacking import StackingWeights
from fastrbf._runtime.budget import Budget
from fastrbf._types import Floats, Indices
from fastrbf.activations import Wendland
from fastrbf.network import RBFNetwork

NEIGHBOURS = 64
MAX_ROWS = 1 << 17  # that get a unit, since every prediction evaluates them all
MAX_RANK = 12  # of the metric, since a tree finds neighbours slowly in more directions
GRADIENT_ROWS = 2048  # over which G is averaged
PROBE_NEIGHBOURS = 4  # whose mean residual must predict a held-out row's, before all the neighbours are searched for
MIN_EVIDENCE = 2.5  # in standard errors, for that and for the fit
DAMPINGS = 0.3, 1.0  # the square root of the ridge penalty, of which the held-out rows choose one
MAX_FACTOR = 1.5  # on the fit, which they choose too
SOLVER_STEPS = 40
SECONDS_PER_ROW = 1e-4  # on one core, which the remaining time must allow


@dataclass(frozen=True, eq=False)
class LocalDetail:
    units: RBFNetwork  # standardised, and with coefficients of zero
    design: sparse.csr_array  # (rows, units), each row times the square root of its weight
    damping: float = 0.0
    factor: float = 0.0

    def solve(self, residuals: Floats, is_used: Floats | float = 1.0) -> Floats:
        """The coefficients for weighted residuals. A row that is not used has no unit either."""
        mask = sparse.diags_array(np.broadcast_to(is_used, len(residuals)))
        return lsqr(mask @ self.design @ mask, residuals * is_used, self.damping, iter_lim=SOLVER_STEPS)[0]

    def fit_network(self, fits: list[Fit], stacking: StackingWeights, data: Dataset, cores: int) -> RBFNetwork:
        """To the residuals of the stack on all the rows."""
        residuals = _compute_weighted_residuals(fits, stacking, data.take(slice(MAX_ROWS)), cores)
        return self.units._with(coef=self.factor * self.solve(residuals))


def allows_local_detail(target: Target, plan: Plan, options: Options) -> bool:
    """Not where the user chose the units, or where other parts of the model use the nearest rows."""
    has_defaults = options.n_units is options.activation is options.metric is options.alpha is options.init is None
    is_plain = not (options.monotonic_signs or options.is_forecast or target.previous or options.noise == 0)
    has_holdout = plan.split.n_folds == 1 and options.likelihood.is_quadratic and target.sample.gradients is None
    return options.is_accurate and has_defaults and is_plain and has_holdout


def validate_local_detail(
    fits: list[Fit], stacking: StackingWeights, problem: Problem, budget: Budget
) -> tuple[LocalDetail | None, StackingWeights]:
    """For base models that held out the same rows. If there is any detail, the stack's residuals are without it."""
    data = problem.data.take(slice(MAX_ROWS))
    rows = stacking.rows
    is_affordable = budget.deadline.remaining > SECONDS_PER_ROW * data.size
    if not is_affordable or rows.max() >= data.size or data.size - len(rows) <= NEIGHBOURS:
        return None, stacking
    budget.progress.start_stage("kriging the residuals")
    transform = _compute_metric(fits, stacking, data.X[:GRADIENT_ROWS], budget.cores)
    Z = data.X @ transform[:MAX_RANK].T
    residuals = _compute_weighted_residuals(fits, stacking, data, budget.cores)
    root_weight = _compute_root_weights(data)
    held_out = stacking.residuals * root_weight[rows]
    training = np.delete(np.arange(data.size), rows)
    nearest = KDTree(Z[training]).query(Z[rows[:GRADIENT_ROWS]], PROBE_NEIGHBOURS, workers=budget.cores)[1]
    if _compute_evidence(residuals[training][nearest].mean(axis=1), held_out[:GRADIENT_ROWS]) < MIN_EVIDENCE:
        return None, stacking

    detail = _create_units(data.X, Z, transform, root_weight, budget.cores)
    is_used = 1.0 * ~np.isin(np.arange(data.size), rows)
    outcomes = []
    for damping in DAMPINGS:
        predicted = detail.design[rows] @ replace(detail, damping=damping).solve(residuals, is_used)
        factor = float(np.clip(predicted @ held_out / (predicted @ predicted + 1e-300), 0, MAX_FACTOR))
        outcomes.append((replace(detail, damping=damping, factor=factor), factor * predicted))
    detail, predicted = min(outcomes, key=lambda outcome: np.square(held_out - outcome[1]).sum())
    if _compute_evidence(predicted, held_out) < MIN_EVIDENCE:
        return None, stacking
    return detail, replace(stacking, residuals=stacking.residuals - predicted / root_weight[rows])


def _list_terms(fits: list[Fit], stacking: StackingWeights) -> list[tuple[float, RBFNetwork]]:
    weights = [*stacking.weights, 1 - stacking.weights.sum()]
    pairs = zip(weights, [*fits, stacking.linear_fit or Fit(None)], strict=True)
    return [(weight, fit.network) for weight, fit in pairs if weight > 0 and fit.network]


def _compute_root_weights(data: Dataset) -> Floats:
    weight = clip_weights(data.weight)
    return np.sqrt(weight / weight.mean())


def _compute_weighted_residuals(fits: list[Fit], stacking: StackingWeights, data: Dataset, cores: int) -> Floats:
    predicted = sum(weight * network(data.X, cores) for weight, network in _list_terms(fits, stacking))
    return _compute_root_weights(data) * (data.y - predicted)


def _compute_metric(fits: list[Fit], stacking: StackingWeights, X: Floats, cores: int) -> Floats:
    """(d, d): G^(1/2) up to a rotation, with its largest directions first, and zero beyond `MAX_RANK` of them."""
    gradients = np.sum([weight * network.gradient(X, cores) for weight, network in _list_terms(fits, stacking)], axis=0)
    _, lengths, directions = np.linalg.svd(gradients, full_matrices=False)
    transform = np.zeros((X.shape[1], X.shape[1]))
    transform[:MAX_RANK] = (lengths[:, None] / (lengths[0] or 1) * directions)[:MAX_RANK]
    return transform


def _create_units(X: Floats, Z: Floats, transform: Floats, root_weight: Floats, cores: int) -> LocalDetail:
    distances, neighbours = KDTree(Z).query(Z, NEIGHBOURS, workers=cores)
    radii = np.maximum(distances[:, -1], 1e-6)
    values = RBFNetwork([[0]], [1], [1], Wendland())((distances / radii[:, None]).reshape(-1, 1), cores)
    offsets: Indices = np.arange(0, neighbours.size + 1, NEIGHBOURS)
    design = sparse.csc_array((values * root_weight[neighbours.ravel()], neighbours.ravel(), offsets), (len(X), len(X)))
    widths = np.broadcast_to(1 / radii[:, None], X.shape)
    return LocalDetail(RBFNetwork(X, widths, np.zeros(len(X)), Wendland(), transform=transform), design.tocsr())


def _compute_evidence(predicted: Floats, observed: Floats) -> float:
    """That the two are positively correlated, in standard errors."""
    products = predicted * observed
    return float(products.sum() / (np.linalg.norm(products) + 1e-300))
