"""The table of candidates: each learner that the default fit may run, and the problems that it applies to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fastrbf._learners.gaussian_process import hyperparameters, kriging, lattice
from fastrbf._learners.gaussian_process.hyperparameters import (
    Proposal,
    propose_additive_term,
    propose_finer_term,
    propose_noise_term,
)
from fastrbf._learners.gaussian_process.kriging import Kriging
from fastrbf._learners.gaussian_process.lattice_solver import LatticePilot
from fastrbf._learners.interface import Learner
from fastrbf._learners.network import initialization
from fastrbf._learners.network.growth import NetworkLearner
from fastrbf._learners.network.leaves import add_leaf_units
from fastrbf._learners.options import Options
from fastrbf._objectives.layout import Layout
from fastrbf._pipeline.problem import Problem
from fastrbf.activations import Activation, Exponential, Gaussian, InverseQuadratic, Matern32, Matern52, Wendland

MAX_SMALL_ROWS = kriging.MAX_POINTS  # up to which every learner is cheap enough to run in full
SKIPPED_LEAF_SIZES = 8, 16, 64  # many such units that stop early do better than few, and a holdout cannot tell
MIN_NETWORK_ROWS = 64  # up to which networks add nothing to the Gaussian processes
MAX_FULL_METRIC_FEATURES = 200  # above which its d^2 parameters outweigh the units in time and memory

type Candidate = Callable[[Problem], Learner | None]  # None if it does not apply


@dataclass(frozen=True)
class KrigingCandidate:
    activation: Activation  # unless the user gave one
    proposals: Sequence[Proposal]  # for further terms of the kernel
    starts_from_pilot: bool = False  # whether its search starts from the pilot Gaussian process's covariance
    uses_gradients: bool = False
    has_pilot: bool = True  # if not, on large data it runs if another Gaussian process's pilot wins

    def __call__(self, problem: Problem) -> Kriging | None:
        options = problem.options
        if problem.covariance is None or not allows_kriging(options, problem.data.size):
            return None
        activation = options.activation or self.activation
        start = hyperparameters.convert_activation(problem.covariance, activation)
        if self.uses_gradients:
            # Derivatives need units of their own, and the exponential kernel has none at zero.
            is_unsuitable = options.n_units or options.init or isinstance(activation, Exponential)
            if is_unsuitable or problem.data.size >= kriging.MAX_POINTS:
                return None
            origin = -(problem.scaling.standardizer.shift / problem.scaling.standardizer.scale)[
                problem.scaling.used_columns
            ]
            return Kriging(options, start, self.proposals, gradient_origin=origin)
        has_fine_scale_term = len(start.amplitudes) > 1  # which a search on random rows would miss
        if (self.starts_from_pilot or has_fine_scale_term) and not options.n_units:
            return Kriging(options, start, self.proposals, problem.rows, self.has_pilot)
        return Kriging(options, activation, self.proposals, has_pilot=self.has_pilot)


@dataclass(frozen=True)
class NetworkCandidate:
    activation: Activation  # unless the user gave one
    metric: str  # likewise
    for_classes: bool = False

    def __call__(self, problem: Problem) -> NetworkLearner | None:
        if not (self.for_classes or problem.options.likelihood.is_quadratic):
            return None
        return NetworkLearner(problem.optimizer_settings, initialization.create_empty_state(self.get_layout(problem)))

    def get_layout(self, problem: Problem) -> Layout:
        options = problem.options
        feature_count = problem.data.X.shape[1]
        # A finished network's linear map is of all the columns, whichever it uses.
        allows_full_metric = feature_count > 1 and len(problem.scaling.standardizer.scale) <= MAX_FULL_METRIC_FEATURES
        metric = options.metric or (self.metric if allows_full_metric else "diagonal")
        activation = options.activation or self.activation
        output_count = problem.data.y[0].size
        return Layout(
            0,
            feature_count,
            activation,
            metric,
            options.fit_intercept,
            options.has_slope,
            output_count,
            options.likelihood,
        )


def create_leaf_network(problem: Problem) -> NetworkLearner | None:
    """Of units that start from tree leaves, which need a width for each feature."""
    options = problem.options
    if problem.data.size <= MIN_NETWORK_ROWS or options.metric not in (None, "diagonal") or not options.validated:
        return None
    if options.is_forecast or options.monotonic_signs:  # their steps in time, or their ripples, would do harm
        return None
    learner = NetworkCandidate(Gaussian(), "diagonal", for_classes=True)(problem)
    if not learner or learner.start.layout.local:
        return None
    has_pilot = problem.data.size > MAX_SMALL_ROWS and options.likelihood.is_quadratic
    return replace(learner, add_units=add_leaf_units, skipped_sizes=() if has_pilot else SKIPPED_LEAF_SIZES)


def create_compact_network(problem: Problem) -> NetworkLearner | None:
    """Of Wendland units, for a large regression in few features."""
    options = problem.options
    if problem.data.size <= MAX_SMALL_ROWS or options.activation or options.solver == "dense":
        return None
    if options.monotonic_signs:  # no search could check the slope around each of thousands of units
        return None
    if options.is_forecast:  # they would interpolate between nearby times, which the temporal detail does
        return None
    learner = NetworkCandidate(Wendland(), "diagonal")(problem)
    return learner if learner and learner.start.layout.local else None


def create_lattice(problem: Problem) -> LatticePilot | None:
    options = problem.options
    has_defaults = options.n_units is options.alpha is options.solver is None and (options.n_restarts or 1) == 1
    if not has_defaults or problem.covariance is None or problem.data.gradients is not None:
        return None
    network = create_compact_network(replace(problem, options=replace(options, activation=None)))
    is_spatial = (
        network and options.activation in (None, Wendland()) and problem.data.X.shape[1] <= lattice.MAX_FEATURES
    )
    return LatticePilot(problem.optimizer_settings) if is_spatial else None


def create_rough_kriging(problem: Problem) -> Kriging | None:
    """It has a cone on each row, so it can be neither distilled nor moved off them."""
    options = problem.options
    if not options.is_accurate or options.activation or options.monotonic_signs or problem.data.size > MAX_SMALL_ROWS:
        return None
    return KrigingCandidate(Exponential(), [], starts_from_pilot=True, has_pilot=False)(problem)


# Pilots start in this order if there is a deadline. The first network that applies is the default.
CANDIDATES: dict[str, Candidate] = {
    # This network differs most from a Gaussian process, and so adds most beside one.
    "inverse quadratic network, full metric": NetworkCandidate(InverseQuadratic(), "full"),
    "lattices": create_lattice,
    "inverse quadratic network": NetworkCandidate(InverseQuadratic(), "diagonal", for_classes=True),
    "Gaussian network, full metric": NetworkCandidate(Gaussian(), "full", for_classes=True),
    "Gaussian network": NetworkCandidate(Gaussian(), "diagonal"),
    "Gaussian network from leaves": create_leaf_network,
    "Wendland network": create_compact_network,
    # This adds nothing on small data, but without its pilot run a fast wave gets 9 times the gradient error.
    "Gaussian kriging": KrigingCandidate(Gaussian(), [propose_noise_term], starts_from_pilot=True),
    "additive kriging": KrigingCandidate(Gaussian(), [propose_additive_term, propose_finer_term]),
    "inverse quadratic kriging": KrigingCandidate(InverseQuadratic(), [propose_noise_term], has_pilot=False),
    "Matern kriging": KrigingCandidate(Matern32(), [propose_noise_term], starts_from_pilot=True, has_pilot=False),
    "exponential kriging": create_rough_kriging,
}
BASIC_CANDIDATES = "lattices", "inverse quadratic network, full metric"  # between them, they fit anything quickly
NO_PILOT_CANDIDATES = "Gaussian network, full metric", "inverse quadratic network"  # if time is short
SPATIAL_PILOTS = "Wendland network", "lattices"  # which run first if both apply, and may end the selection
DEFERRED_PILOT = "additive kriging"  # which runs only if the first Gaussian process is near the best network
# Up to `MAX_SMALL_ROWS` rows, with preset="balanced":
LEAF_CANDIDATES = ("Gaussian network from leaves",)  # the networks beside the default one
SECONDARY_CANDIDATES = "Gaussian kriging", "inverse quadratic kriging"  # which run only if the other kernels disagree
GRADIENT_CANDIDATES: dict[str, Candidate] = {
    "additive kriging": KrigingCandidate(Gaussian(), [propose_additive_term, propose_finer_term], uses_gradients=True),
    "Matern kriging": KrigingCandidate(Matern52(), [], uses_gradients=True),
}


def create_learners(table: dict[str, Candidate], problem: Problem) -> dict[str, Learner]:
    """Of the candidates that apply. Where the user's options make several networks alike, the first is kept."""
    learners = {}
    kinds = []
    for name, candidate in table.items():
        learner = candidate(problem)
        if isinstance(learner, NetworkLearner):
            if (kind := (learner.start.layout, learner.add_units)) in kinds:
                continue
            kinds.append(kind)
        if learner:
            learners[name] = learner
    return learners


def allows_kriging(options: Options, row_count: int) -> bool:
    activation = options.activation
    return not (
        (options.n_units and row_count > min(options.n_units, hyperparameters.SEARCH_ROWS))
        or options.alpha is not None
        or options.metric == "full"
        or (activation and (activation.name not in kriging.POSITIVE_DEFINITE or activation.threshold))
    )
