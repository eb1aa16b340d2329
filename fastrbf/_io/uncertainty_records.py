"""From a saved file's JSON records to a model's predictive uncertainty."""

import numpy as np

from fastrbf._io.fields import (
    Record,
    read_array,
    read_field,
    read_number,
    read_optional,
    read_part,
    read_parts,
    require,
)
from fastrbf._io.records import POSITIVE, read_covariance, read_network, read_standardizer
from fastrbf._model.covariance import Posterior
from fastrbf._model.posterior_uncertainty import PosteriorUncertainty
from fastrbf._model.residual_shape import NODES, ResidualShape
from fastrbf._model.support import LevelProfile, UnsampledRegions
from fastrbf._model.uncertainty import DispersionModel


def read_posterior_uncertainty(record: Record, d: int) -> PosteriorUncertainty:
    mean = read_array(record, "mean", None)
    k = len(mean)
    stds = {
        key: read_array(record, key, k, minimum=0) for key in ("noise", "common_fraction", "unresolved", "gain", "lost")
    }
    require(all(stds["common_fraction"] <= 1), "common_fraction must be at most 1")
    posteriors = read_parts(record, "posteriors", read_posterior, d, required=True)
    has_same_points = all(np.array_equal(posterior.points, posteriors[0].points) for posterior in posteriors)
    require(has_same_points, "posteriors must have the same points")
    has_missing_stds = read_field(record, "missing_stds") is not None
    return PosteriorUncertainty(
        frame=read_part(record, "frame", read_standardizer, d),
        mean=mean,
        spread=read_array(record, "spread", k, minimum=POSITIVE),
        **stds,
        noise_map=read_optional(record, "noise_map", read_dispersion_model, d),
        known=read_optional(record, "known", read_network, d),
        posteriors=posteriors,
        weights=read_array(record, "weights", len(posteriors), minimum=POSITIVE),
        max_validated_variance=read_number(record, "max_validated_variance", minimum=0),
        extrapolation_factor=read_number(record, "extrapolation_factor", minimum=0),
        missing_stds=read_array(record, "missing_stds", d, k, minimum=0) if has_missing_stds else None,
        shape=read_part(record, "shape", _read_shape),
        levels=read_parts(record, "levels", _read_level_profile, d),
        unsampled_regions=read_optional(record, "unsampled_regions", read_unsampled_regions, d),
        anchors=read_array(record, "anchors", None, d),
    )


def _read_shape(record: Record) -> ResidualShape:
    quantiles = read_array(record, "quantiles", len(NODES))
    require(all(np.diff(quantiles) >= 0), "quantiles must ascend")
    return ResidualShape(quantiles)


def _read_level_profile(record: Record, d: int) -> LevelProfile:
    column = read_number(record, "column")
    require(column in range(d), f"column must be among the {d} features")
    nodes = read_array(record, "nodes", None)
    require(len(nodes) and all(np.diff(nodes) >= 0), "nodes must ascend")
    return LevelProfile(int(column), nodes, read_array(record, "fractions", len(nodes), minimum=0))


def read_posterior(record: Record, d: int) -> Posterior:
    points = read_array(record, "points", None, d)
    return Posterior(
        read_part(record, "covariance", read_covariance, d),
        points,
        read_array(record, "errors", len(points), minimum=0),
    )


def read_dispersion_model(record: Record, d: int) -> DispersionModel:
    return DispersionModel(read_part(record, "network", read_network, d + 1), read_array(record, "box", 2, d + 1))


def read_unsampled_regions(record: Record, d: int) -> UnsampledRegions:
    scale = read_array(record, "scale", d, minimum=0)
    cells = read_array(record, "cells", None, d)
    distances = read_array(record, "distances", None, minimum=0)
    stds = read_array(record, "stds", len(distances), minimum=0)
    noise = read_number(record, "noise", minimum=0)
    return UnsampledRegions(scale, cells, distances, stds, noise)
