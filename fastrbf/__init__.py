"""Fit a smooth function to data, fast."""

from fastrbf import activations, plot
from fastrbf._approximate import approximate
from fastrbf._loading import load
from fastrbf._versions import show_versions
from fastrbf.classifier import RBFClassifier
from fastrbf.network import RBFNetwork
from fastrbf.regressor import RBFRegressor

__all__ = ["RBFClassifier", "RBFNetwork", "RBFRegressor", "activations", "approximate", "load", "plot", "show_versions"]
