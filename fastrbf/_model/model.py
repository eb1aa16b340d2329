"""Everything that a fit produces and a prediction needs, in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, partial, reduce
from operator import iadd

import numpy as np
from scipy.special import softmax

from fastrbf._kernels.kernel import Quantity
from fastrbf._likelihoods.tweedie import compute_exponential
from fastrbf._model.continuation import Continuation
from fastrbf._model.covariance import Covariance
from fastrbf._model.encoder import Encoder
from fastrbf._model.feature_encoder import FeatureEncoder
from fastrbf._model.monotonicity import Monotonicity
from fastrbf._model.observations import Observations
from fastrbf._model.softmax_link import SoftmaxLink
from fastrbf._model.uncertainty import PredictiveUncertainty
from fastrbf._runtime import memory
from fastrbf._types import Floats, Indices
from fastrbf.network import RBFNetwork

_VALUE = int(Quantity.VALUE)
BATCH = 1 << 18  # derivatives at a time, so that the work needs little memory beside the result


class Validation(StrEnum):
    """What the validation error is an estimate for."""

    ROW = "a new row"
    GROUP = "a new group"
    TIME = "a later time"
    MAP = "a point between survey lines"


@dataclass(frozen=True)
class StoredRows:
    """How many of the distinct training rows were found in a finished model."""

    in_centers: int
    elsewhere: int  # among the points that its predictive uncertainty and `compress` use


@dataclass(frozen=True, eq=False)
class Member:
    """One base model's term in a sum, with what a warm start needs to continue it."""

    network: RBFNetwork  # already multiplied by its stacking weight
    share: float  # that weight
    error: float  # its own RMSE or log loss out of sample, when it was first fitted
    optimism: float  # that, over its RMSE on its training rows
    covariance: Covariance | None  # if it came from kriging
    distilled: bool = False  # whether it learned from a larger model, and not from the rows
    latticed: bool = False  # whether its units are fixed on lattices


@dataclass(frozen=True, eq=False)
class Component:
    """One fitted function: offset + intercept + slope @ z + its members + its corrections."""

    members: tuple[Member, ...]  # the heaviest first; all have the same encoder
    offset: float  # the targets' mean, which the rest leave out
    intercept: float  # with the slope, a linear fit times the share that the members leave
    slope: Floats | None  # (d,)
    corrections: tuple[RBFNetwork, ...]  # local units on rows whose values are known better than the members fit them
    error: float  # its RMSE or log loss out of sample

    @property
    def encoder(self) -> Encoder | None:
        return self.members[0].network.encoder

    @cached_property
    def networks(self) -> tuple[RBFNetwork, ...]:
        """Networks whose sum it is. The first takes in the linear fit."""
        first, *others = (member.network for member in self.members)
        slopes = [slope for slope in (first.slope, self.slope) if slope is not None]
        intercept = self.offset + (self.intercept + first.intercept)
        return first._with(intercept=intercept, slope=sum(slopes) if slopes else None), *others, *self.corrections

    def predict(self, X: Floats, n_jobs: int | None) -> Floats:
        """(n,), or (n, classes) for the logits of more than two."""
        first, *others = self.networks
        Z = first.encoder(X) if first.encoder else np.ascontiguousarray(X)
        total = first._evaluate(Z, _VALUE, n_jobs)
        for network in others:
            total += network._evaluate(Z, _VALUE, n_jobs)
        return total.reshape(len(X), -1) if self.is_vector else total

    def predict_column(self, X: Floats) -> Floats:
        """(n, 1), on one core."""
        return self.predict(X, 1)[:, None]

    @cached_property
    def is_vector(self) -> bool:
        return self.members[0].network.coef.ndim == 2

    def find_used_columns(self, with_trend: bool = False) -> Indices:
        """Those along which any member's units vary, or also any slope."""
        is_used = np.zeros(self.members[0].network.n_features, bool)
        for member in self.members:
            is_used |= member.network.widths.reshape(member.network.n_units, -1).any(axis=0)
        for network in self.networks if with_trend else ():
            is_used |= network.slope is not None and network.slope != 0
        return np.flatnonzero(is_used)


@dataclass(frozen=True, eq=False)
class SharedPart:
    """Some of the outputs, as mean + scale * (the networks' sum @ loadings): principal components on shared units."""

    outputs: Indices  # (j,)
    networks: tuple[RBFNetwork, ...]  # with r outputs
    loadings: Floats  # (r, j)
    scale: Floats  # (j,)
    mean: Floats  # (j,)

    def combine(self, evaluate: Callable[[RBFNetwork], Floats]) -> Floats:
        """From each network's values (n, r), or values and derivatives (n, r, 1 + ...), to those of the outputs."""
        result = _apply_loadings(reduce(iadd, map(evaluate, self.networks)), self._scaled)
        (result if result.ndim == 2 else result[..., 0])[:] += self.mean
        return result

    def expand_columns(self, k: int) -> list[RBFNetwork]:
        """As networks with all k outputs."""
        loadings = np.zeros((len(self.loadings), k))
        mean = np.zeros(k)
        loadings[:, self.outputs] = self._scaled
        mean[self.outputs] = self.mean
        first, *others = (network._combine_outputs(loadings) for network in self.networks)
        return [first._with(intercept=first.intercept + mean), *others]

    @cached_property
    def _scaled(self) -> Floats:
        return self.loadings * self.scale


@dataclass(frozen=True, eq=False)
class Model:
    """clip(inverse_link(components @ loadings + shared + remainder), low, high).

    Without `loadings`, each component is an output, or for a classifier the one component is all the logits.
    Its methods take the codes of the user's rows, and its parts take what the `embedding` makes of those.
    """

    embedding: FeatureEncoder
    components: tuple[Component, ...]
    loadings: Floats | None  # (components, k)
    shared: tuple[SharedPart, ...]
    remainder: tuple[RBFNetwork, ...]  # each with k outputs
    low: Floats  # (k,)
    high: Floats  # (k,)
    bounds_intervals: bool  # whether observations keep within those limits too
    error_bars: tuple[PredictiveUncertainty, ...]  # for the outputs in order; empty with alpha=0
    validation_error: Floats  # the RMSE (k,), or the log loss (1,)
    importances: Floats  # (d,)
    flat: bool  # whether y had no axis for outputs
    link: SoftmaxLink | None = None  # None for the identity
    stored_rows: StoredRows | None = None  # None if it was not measured
    validation: Validation | None = None  # None if it was not recorded
    ordinary_weight: float = 1.0  # the `sample_weight` of a row that has the noise of the `error_bars`
    continuation: Continuation | None = None  # of a regression, far beyond the data
    loss: str = "squared_error"
    power: float = 0.0  # Tweedie's, if the loss has a log link
    observations: tuple[Observations, ...] = ()  # for each output under a log link. `error_bars` are then of log(mean)
    monotonicity: Monotonicity | None = None

    @property
    def has_log_link(self) -> bool:
        return self.power > 0

    @property
    def noise_std(self) -> Floats:
        """(k,), in the units of y. NaN without `error_bars`."""
        if self.observations:
            return np.array([item.noise_std for item in self.observations])
        return np.concatenate([uncertainty.noise for uncertainty in self.error_bars] or [self.low * np.nan])

    @property
    def is_coupled(self) -> bool:
        """Whether each output is its own component plus multiples of others', each with its own uncertainty."""
        return self.loadings is not None and len(self.error_bars) > 1

    @cached_property
    def bare_networks(self) -> tuple[RBFNetwork, ...]:
        """Networks of embedded rows, whose sum near the data is the prediction before the link and the bound."""
        if self.link:
            first, *others = self.components[0].networks
            prior = self.link.prior if len(self.link.prior) > 2 else self.link.prior[1] - self.link.prior[0]
            return first._with(intercept=first.intercept + prior), *others
        if self.flat:
            return self.components[0].networks
        loadings = np.eye(len(self.components)) if self.loadings is None else self.loadings
        networks = [
            net._combine_outputs(row[None])
            for stds, row in zip(self.components, loadings, strict=True)
            for net in stds.networks
        ]
        return (
            *networks,
            *(net for part in self.shared for net in part.expand_columns(len(self.low))),
            *self.remainder,
        )

    @cached_property
    def _bounded(self) -> bool:
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    def predict(self, codes: Floats, n_jobs: int | None) -> Floats:
        """(n, k)"""
        return self.clip(self.embedding.average(partial(self.predict_embedded, n_jobs=n_jobs), codes))

    def predict_embedded(self, X: Floats, n_jobs: int | None) -> Floats:
        """(n, k), at embedded rows."""
        latent = self.predict_latent(X, n_jobs)
        if self.has_log_link:
            return compute_exponential(latent)
        return self.link.apply(latent, X) if self.link else latent

    def predict_latent(self, X: Floats, n_jobs: int | None) -> Floats:
        """At embedded rows, before the inverse link."""
        if self.continuation:
            return self.continuation.evaluate(partial(self._sum_parts, n_jobs=n_jobs), X)
        return self._sum_parts(X, n_jobs)

    def compute_logits(self, codes: Floats, n_jobs: int | None) -> Floats:
        """A classifier's, (n, classes), whose softmax is the probabilities."""
        link = self.link
        assert link
        return self.embedding.average(
            lambda X: link.compute_logits(self._sum_parts(X, n_jobs), X), codes, _compute_log_mean_probability
        )

    def without_class_weights(self) -> Model:
        link = self.link
        if not link:
            return self
        return replace(self, link=replace(link, prior=link.baseline, neutral=0 * link.neutral))

    def without_corrections(self) -> Model:
        return replace(self, components=tuple(replace(component, corrections=()) for component in self.components))

    def list_networks(self) -> list[RBFNetwork]:
        """Those of all its parts, as they are stored."""
        networks = [network for component in self.components for network in component.networks]
        return [*networks, *(network for part in self.shared for network in part.networks), *self.remainder]

    def with_known_noise(self, std: float) -> Model:
        """A copy in which the noise of a new row of weight 1 has the standard deviation `std`."""
        uncertainties = tuple(replace(item, noise=np.full(len(item.noise), std)) for item in self.error_bars)
        return replace(self, error_bars=uncertainties, ordinary_weight=1.0)

    def compute_derivatives(self, codes: Floats, order: int, n_jobs: int | None) -> Floats:
        """(n, k, d) or (n, k, d, d), and zero where the bound truncates."""
        k = len(self.low)
        width = self.embedding.width
        max_width = max(width, self.embedding.transformed_width)
        memory.check_available(
            8.0 * k * (len(codes) * codes.shape[1] ** order + 4 * max_width**order),
            "This derivative",
            "Pass fewer rows.",
        )
        result = np.empty((len(codes), k, *codes.shape[1:] * order))

        def compute_in_z(rows: Floats, order: int) -> Floats:
            total = self.embedding.average(partial(self._evaluate_derivatives, order=order, n_jobs=n_jobs), rows)
            total[(total[..., 0] < self.low) | (self.high < total[..., 0])] = 0
            return total[..., 1:].reshape(len(rows), k, *(width,) * order)

        batch_rows = max(1, BATCH // (k * max_width**order))
        for start in range(0, len(codes), batch_rows):
            rows = codes[start : start + batch_rows]
            result[start : start + batch_rows] = self.embedding.compute_derivatives(
                partial(compute_in_z, rows), rows, order
            )
        return result

    def compute_embedded_gradients(self, X: Floats, n_jobs: int | None) -> Floats:
        """(n, k, width), at embedded rows and before the bound."""
        return self._evaluate_derivatives(X, 1, n_jobs)[..., 1:]

    def get_anchors(self, c: int) -> Floats:
        """Embedded rows that lie as the data of the c-th component did."""
        if self.link:
            return self.link.frame.encoder.inverse(self.link.anchors) if self.link.frame.encoder else self.link.anchors
        for uncertainty in self.error_bars[c : c + 1]:
            if point_sets := uncertainty.list_points():
                return uncertainty.frame.inverse(point_sets[0])
        if not len(draws := self.embedding.draws):
            raise ValueError(
                "A model with alpha=0 from a file of format version 1 has no record of where its data were."
            )
        return self.embedding(np.random.default_rng(0).permuted(np.tile(draws, (16, 1)), axis=0))

    def _sum_parts(self, X: Floats, n_jobs: int | None) -> Floats:
        values = [component.predict(X, n_jobs) for component in self.components]
        return self._combine(values, lambda network: network(X, n_jobs))

    def clip(self, values: Floats) -> Floats:
        """To the bound."""
        return np.minimum(np.maximum(values, self.low), self.high) if self._bounded else values

    def _evaluate_derivatives(self, X: Floats, order: int, n_jobs: int | None) -> Floats:
        """(n, k, 1 + d^order): the value first."""
        latent = self._differentiate_latent(X, order, n_jobs)
        if not self.has_log_link:
            return latent
        mean = compute_exponential(latent[..., :1])
        if order == 2:
            gradient = self._differentiate_latent(X, 1, n_jobs)[..., 1:]
            latent[..., 1:] += (gradient[..., None] * gradient[..., None, :]).reshape(*mean.shape[:2], -1)
        return np.concatenate([mean, mean * latent[..., 1:]], axis=-1)

    def _differentiate_latent(self, X: Floats, order: int, n_jobs: int | None) -> Floats:
        if not (self.continuation and len(self.continuation.find_rows(X))):
            return self._differentiate_parts(X, order, n_jobs)

        def differentiate(P: Floats) -> Floats:
            result = self._differentiate_parts(P, order, n_jobs)
            return np.dstack([result, self._differentiate_parts(P, 1, n_jobs)[..., 1:]]) if order == 2 else result

        return self.continuation.evaluate(differentiate, X, order)[..., : 1 + X.shape[1] ** order]

    def _differentiate_parts(self, X: Floats, order: int, n_jobs: int | None) -> Floats:
        def evaluate(network: RBFNetwork) -> Floats:
            values, derivatives = network._compute_values_and_derivatives(X, order, n_jobs)
            return np.concatenate([values[..., None], derivatives.reshape(*values.shape, X.shape[1] ** order)], axis=-1)

        latent = self._combine([reduce(iadd, map(evaluate, part.networks)) for part in self.components], evaluate)
        return self.link.apply_with_gradients(latent, X) if self.link else latent

    @cached_property
    def uncertainty_targets(self) -> list[Floats]:
        """What each of the `error_bars` needs to know of the model."""
        if len(self.error_bars) == 1:
            return [self.error_bars[0].compute_targets(partial(self.predict_latent, n_jobs=1))]
        pairs = zip(self.error_bars, self.components, strict=True)
        return [uncertainty.compute_targets(source.predict_column) for uncertainty, source in pairs]

    def _combine(self, scores: list[Floats], evaluate: Callable[[RBFNetwork], Floats]) -> Floats:
        """Something linear in the model, with the outputs on axis 1, from its value for each component."""
        if self.components[0].is_vector:
            return scores[0]
        result = scores[0][:, None] if len(scores) == 1 else np.stack(scores, axis=1)
        if self.loadings is not None:
            result = _apply_loadings(result, self.loadings)
        for part in self.shared:
            result[:, part.outputs if len(part.outputs) < len(self.low) else slice(None)] += part.combine(evaluate)
        for network in self.remainder:
            result += evaluate(network)
        return result


def _apply_loadings(scores: Floats, loadings: Floats) -> Floats:
    """(n, k, ...) from (n, r, ...) and (r, k)."""
    return scores @ loadings if scores.ndim == 2 else loadings.T @ scores


def _compute_log_mean_probability(logits: Floats) -> Floats:
    return np.log(softmax(logits, axis=2).mean(axis=1) + 1e-300)
