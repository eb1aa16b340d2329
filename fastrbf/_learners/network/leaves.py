"""Initialise new units from the leaves of regression trees, for targets with thresholds.

A few shallow trees are boosted on the residuals. Each of their better leaves gives one unit at the mean of its rows,
which is narrow only in the features on the leaf's path. The prior is centred on those widths, so it keeps the unit a
function of few features.
"""

from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from fastrbf._data.anonymization import create_private_rng, find_distinct_rows
from fastrbf._data.dataset import Dataset
from fastrbf._learners.network.initialization import append_units
from fastrbf._learners.network.optimizer import State
from fastrbf._types import Floats

MAX_TREES = 8  # for one stage, beyond which each tree has more leaves
MIN_UNITS_PER_TREE = 4
LEAVES_PER_UNIT = 2
MIN_LEAF_ROWS = 3  # so that no centre is a training row
CENTER_NOISE = 0.1  # in standard deviations of the leaf's rows, so that several means cannot be solved for the rows
TREE_ROWS = 512  # at most, or `ROWS_PER_LEAF` if that is more
ROWS_PER_LEAF = 16
ROW_FRACTION = 0.8  # that a tree is fitted to, so that the trees differ
FEATURE_FRACTION = 0.7  # that a split chooses among, likewise
MAX_SPLIT_FEATURES = 32  # which bounds the time on wide data
SHRINKAGE = 0.5  # of a tree's prediction, when it is subtracted from the residuals
PATH_LENGTH = 2.5  # of a unit in a feature on its path, in standard deviations of the leaf's rows
MIN_LEAF_STD = 0.03  # of a standardised feature, since a leaf may hold one level of it
OTHER_LENGTH = 5  # in any other feature, over the square root of the number of features


def add_leaf_units(state: State, n_units: int, rows: Dataset, rng: np.random.Generator) -> State:
    """As `add_units`, for a layout with a diagonal metric."""
    rows = rows.take(find_distinct_rows(rows.X))  # groups may have equal x
    layout = state.layout
    count = n_units - layout.n_units
    f = state.network(rows.X, n_jobs=1) if layout.n_units else layout.split(state.params).intercept + 0 * rows.y
    residuals = -layout.likelihood.compute_derivatives(f, rows.y).reshape(rows.size, -1)
    units_per_tree = max(MIN_UNITS_PER_TREE, -(-count // MAX_TREES))
    leaf_count = LEAVES_PER_UNIT * units_per_tree
    row_count = min(max(TREE_ROWS, ROWS_PER_LEAF * leaf_count), int(np.ceil(ROW_FRACTION * rows.size)))
    estimator = DecisionTreeRegressor(
        max_leaf_nodes=leaf_count,
        max_features=min(MAX_SPLIT_FEATURES, int(np.ceil(FEATURE_FRACTION * layout.d))),
        min_samples_leaf=MIN_LEAF_ROWS,
        random_state=np.random.RandomState(rng.integers(1 << 31)),
    )
    X = rows.X.astype(np.float32)
    private_rng = create_private_rng(rows.X)
    centers: list[Floats] = []
    lengths: list[Floats] = []
    while len(centers) < count:
        index = rng.permutation(rows.size)[:row_count]
        with config_context(skip_parameter_validation=True):
            tree = estimator.fit(X[index], residuals[index], rows.weight[index], check_input=False).tree_
        row_leaves = tree.apply(X)
        values = tree.value[:, :, 0]
        is_on_path = _find_path_features(tree)
        leaves = np.flatnonzero(tree.children_left < 0)
        gains = np.square(values[leaves]).sum(axis=1) * tree.weighted_n_node_samples[leaves]
        for leaf in leaves[np.argsort(-gains)[:units_per_tree]]:
            members = rows.X[row_leaves == leaf]
            stds = members.std(axis=0)
            centers.append(members.mean(axis=0) + CENTER_NOISE * stds * private_rng.standard_normal(layout.d))
            path_lengths = PATH_LENGTH * np.maximum(stds, MIN_LEAF_STD)
            lengths.append(np.where(is_on_path[leaf], path_lengths, OTHER_LENGTH * np.sqrt(layout.d)))
        residuals -= SHRINKAGE * values[row_leaves]
    return append_units(state, np.array(centers[:count]), np.array(lengths[:count]))


def _find_path_features(tree: Any) -> Any:
    """(nodes, d): whether a feature is split on between the root and each node. A parent precedes its children."""
    is_on_path = np.zeros((tree.node_count, tree.n_features), bool)
    for node, children in enumerate(zip(tree.children_left, tree.children_right, strict=True)):
        if children[0] > 0:
            is_on_path[children, :] = is_on_path[node]
            is_on_path[children, tree.feature[node]] = True
    return is_on_path
