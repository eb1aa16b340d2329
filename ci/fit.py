"""Check an installed copy, with none of the extras: describe it, and fit a smooth function."""

import numpy as np

import fastrbf

fastrbf.show_versions()
X = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
y = np.sin(3 * X[:, 0]) * X[:, 1]
model = fastrbf.RBFRegressor(random_state=0).fit(X[:500], y[:500])
score = model.score(X[500:], y[500:])
print(f"R^2 on held-out rows: {score:.6f}")
assert score > 0.99
