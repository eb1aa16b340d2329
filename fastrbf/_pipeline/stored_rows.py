"""Count the training rows that a finished model stores, by comparing every point in it with the data."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrbf._data.anonymization import project_rows
from fastrbf._model.encoder import Encoder
from fastrbf._model.model import Model, StoredRows
from fastrbf._model.uncertainty import Standardizer
from fastrbf._types import Floats
from fastrbf.network import RBFNetwork

TOLERANCE = 1e-12  # of a column's largest magnitude: the rounding of a standardisation and its inverse


class PointSet(NamedTuple):
    points: Floats  # (n, d), after the encoder
    encoder: Encoder | None

    @classmethod
    def from_frame(cls, Z: Floats, frame: Standardizer) -> PointSet:
        return cls(frame.shift + Z * frame.scale, frame.encoder)

    def decode(self) -> Floats:
        return self.encoder.inverse(self.points) if self.encoder else self.points


def count_stored_rows(model: Model, X: Floats, init: RBFNetwork | None = None) -> StoredRows:
    """Among the distinct embedded training rows X. A file also holds `init`, as a parameter."""
    other_points = _list_other_points(model) + ([PointSet(init.centers, init.encoder)] if init else [])
    return StoredRows(_count_matches(_list_centers(model), X), _count_matches(other_points, X))


def recount_stored_rows(compressed: Model, original: Model) -> StoredRows | None:
    """Without the data: the new centres can only have come from the original's other points, which are kept."""
    if original.stored_rows is None:
        return None
    elsewhere = original.stored_rows.elsewhere
    point_sets = _list_other_points(original) if elsewhere else []
    if not point_sets:
        return StoredRows(0, elsewhere)
    X = np.unique(np.vstack([point_set.decode() for point_set in point_sets]), axis=0)
    return StoredRows(min(elsewhere, _count_matches(_list_centers(compressed), X)), elsewhere)


def _list_centers(model: Model) -> list[PointSet]:
    return [PointSet(network.centers, network.encoder) for network in model.list_networks()]


def _list_other_points(model: Model) -> list[PointSet]:
    if model.link:
        link = model.link
        support = [PointSet.from_frame(link.support.points, link.frame)] if link.support else []
        return [PointSet(link.anchors, link.frame.encoder), *support]
    point_sets = []
    for uncertainty in model.error_bars:
        point_sets += [PointSet.from_frame(points, uncertainty.frame) for points in uncertainty.list_points()]
        if uncertainty.noise_map:
            # Its other units are evenly spaced along one column, so they may be on that column's levels.
            network = uncertainty.noise_map.network
            centers = network.centers[network.widths[:, :-1].all(axis=1) & (network.widths[:, -1] == 0), :-1]
            point_sets += [PointSet.from_frame(centers, uncertainty.frame)] if len(centers) else []
        if uncertainty.known:
            point_sets.append(PointSet(uncertainty.known.centers, uncertainty.known.encoder))
    return point_sets


def _count_matches(point_sets: list[PointSet], X: Floats) -> int:
    is_stored = np.zeros(len(X), bool)
    encode = lru_cache(1)(lambda encoder: encoder(X) if encoder else X)  # the members of a function share theirs
    for points, encoder in point_sets:
        Z = encode(encoder)
        # Where the points are constant, the model has dropped a column, and stores the rest of the row.
        is_variable = np.ptp(points, axis=0) > 0
        if is_variable.any() and not is_variable.all():
            points = points[:, is_variable]
            Z = Z[:, is_variable]
        is_stored |= _find_matches(points, Z)
    return int(is_stored.sum())


def _find_matches(points: Floats, Z: Floats) -> NDArray[np.bool_]:
    """(m,): whether each row of Z is among the points. Sorted projections give each row one candidate."""
    magnitudes = np.maximum(np.abs(points).max(axis=0), 1e-300)
    points = points / magnitudes
    with np.errstate(over="ignore", invalid="ignore"):
        Z = Z / magnitudes
        row_keys = project_rows(Z)
    keys = project_rows(points)
    order = np.argsort(keys)
    key_tolerance = 2 * TOLERANCE * Z.shape[1]
    candidates = order[np.searchsorted(keys[order], row_keys - key_tolerance).clip(max=len(keys) - 1)]
    is_match = np.abs(keys[candidates] - row_keys) <= key_tolerance
    is_match[is_match] = np.abs(points[candidates[is_match]] - Z[is_match]).max(axis=1) <= TOLERANCE
    return is_match
