"""From a saved file to an estimator."""

import os

import numpy as np

from fastrbf._data.parameters import check_parameters
from fastrbf._io import saving
from fastrbf._io.migration import migrate
from fastrbf._io.migration.uncertainty import read_reference_uncertainty
from fastrbf._io.records import UncertaintyReaders
from fastrbf._io.uncertainty_records import read_posterior_uncertainty
from fastrbf.classifier import RBFClassifier
from fastrbf.regressor import RBFRegressor

UNCERTAINTY_READERS: UncertaintyReaders = {
    "posterior": read_posterior_uncertainty,
    "reference": read_reference_uncertainty,
}


def load(path: str | os.PathLike[str]) -> RBFRegressor | RBFClassifier:
    """The estimator that `save` wrote to `path`. Raises a ValueError that names the cause if the file is not one."""
    document = saving.read_document(path)
    try:
        params, model, results, names = saving.read_contents(migrate(document), UNCERTAINTY_READERS)
        estimator = (RBFClassifier if model.link else RBFRegressor)()
        if mismatched := params.keys() ^ estimator.get_params(deep=False).keys():
            raise ValueError(f"the parameters {sorted(mismatched)} are missing or unknown.")
        check_parameters(params)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{path} is inconsistent: {error}") from None
    estimator.__dict__.update(params, _model=model, results_=results, n_features_in_=len(model.importances))
    if names is not None:
        estimator.feature_names_in_ = np.array(names, dtype=object)
    return estimator
