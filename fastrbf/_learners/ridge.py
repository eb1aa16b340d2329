"""Ridge regression: minimise |y - A c|^2 + penalty |c|^2 over c. Callers weight and scale the rows of A and y.

With the singular value decomposition A = U S V', and the shrinkage t = penalty / (S^2 + penalty):

    c = V S (S^2 + penalty)^-1 U'y
    the residuals are r = y - U (1 - t) U'y, and r_i / (1 - h_i) with row i left out, for h = U^2 (1 - t)
    -2 log marginal likelihood = n log(y'r) + sum log(1 + S^2 / penalty), with the noise variance profiled out

Reference: "RidgeCV", https://scikit-learn.org/stable/modules/generated/sklearn.linear_model.RidgeCV.html.
"""

from collections.abc import Callable

import numpy as np

from fastrbf._runtime.linalg import cholesky, cholesky_solve
from fastrbf._types import Floats

MIN_GRAM_ROWS_PER_COLUMN = 4  # with fewer, rows may be fitted almost exactly, and only an SVD resolves what is left
MAX_SVD_RANK = 600  # above which its precision is not worth several times the time of a Gram matrix
MIN_RELATIVE_EIGENVALUE = 1e-15  # of a Gram matrix: smaller ones are rounding errors
RELATIVE_JITTER = 1e-9  # on the diagonal, so that a column of huge values does not make the penalty vanish


def create_ridge_solver(design: Floats, penalty: float) -> Callable[[Floats], Floats]:
    """For a `design` (n, p) and one penalty, the function from y (n,) to the coefficients (p,)."""
    is_wide = design.shape[1] > len(design)  # then the dual form has the smaller system
    gram = design @ design.T if is_wide else design.T @ design
    factor = cholesky(gram, penalty + RELATIVE_JITTER * gram.diagonal())[0]
    if is_wide:
        return lambda y: cholesky_solve(factor, y) @ design
    return lambda y: cholesky_solve(factor, y @ design)


class RidgePath:
    """The solutions for every penalty, for a `design` (n, p) and y (n, k).

    Each method takes a penalty for each column of y, or any number of them if k is 1.
    """

    def __init__(self, design: Floats, y: Floats) -> None:
        self.basis, self.eigenvalues, self.axes = _decompose_design(design)
        self.max_eigenvalue = self.eigenvalues.max(initial=0) or 1
        self.projected = self.basis.T @ y
        # What the basis leaves of y, and of each row's unit vector. Where that is zero, rounding must not replace it.
        is_incomplete = self.basis.shape[1] < len(y)
        self.orthogonal_y = (y - self.basis @ self.projected) * is_incomplete
        self.orthogonal_fractions = np.abs(1 - np.square(self.basis).sum(axis=1, keepdims=True)) * is_incomplete

    def solve(self, penalties: Floats) -> Floats:
        """The coefficients, (p, penalties)."""
        eigenvalues = self.eigenvalues[:, None]
        return self.axes @ (np.sqrt(eigenvalues) / (eigenvalues + penalties) * self.projected)

    def compute_leave_one_out_residuals(self, penalties: Floats, intercept_leverages: Floats | float = 0.0) -> Floats:
        """(n, penalties). `intercept_leverages` (n, 1) are those of a mean that was subtracted beforehand."""
        shrinkage = self._compute_shrinkage(penalties)
        residuals = self.orthogonal_y + self.basis @ (shrinkage * self.projected)
        denominators = self.orthogonal_fractions + self.basis**2 @ shrinkage - intercept_leverages
        return residuals / np.maximum(denominators, 1e-14 * intercept_leverages + 1e-300)

    def compute_deviances(self, penalties: Floats, degrees_of_freedom: int | None = None) -> Floats:
        """(penalties, k): minus twice the log marginal likelihood of every column of y under every penalty.

        `degrees_of_freedom` is the number of rows, less one if their mean was subtracted.
        """
        squares = self._compute_shrinkage(penalties).T @ self.projected**2 + np.square(self.orthogonal_y).sum(axis=0)
        log_determinants = np.log1p(self.eigenvalues / penalties[:, None]).sum(axis=1, keepdims=True)
        return (degrees_of_freedom or len(self.basis)) * np.log(squares + 1e-300) + log_determinants

    def _compute_shrinkage(self, penalties: Floats) -> Floats:
        return 1 / (1 + self.eigenvalues[:, None] / penalties)


def solve_normal_equations(gram: Floats, moments: Floats, penalties: Floats) -> Floats:
    """(p, k), from A'A and A'y, with a penalty for each column of y."""
    eigenvalues, axes = _decompose_gram(gram)
    return axes @ (axes.T @ moments / (eigenvalues[:, None] + penalties))


def _decompose_design(design: Floats) -> tuple[Floats, Floats, Floats]:
    """U, S^2 and V, without the singular values that are zero."""
    row_count, column_count = design.shape
    if row_count < MIN_GRAM_ROWS_PER_COLUMN * column_count and min(design.shape) <= MAX_SVD_RANK:
        basis, singular_values, axes = np.linalg.svd(design, full_matrices=False)
        rank = np.count_nonzero(singular_values**2 > 1e-300)
        return basis[:, :rank], singular_values[:rank] ** 2, axes[:rank].T
    if row_count < column_count:
        eigenvalues, basis = _decompose_gram(design @ design.T)
        return basis, eigenvalues, design.T @ (basis / np.sqrt(eigenvalues))
    eigenvalues, axes = _decompose_gram(design.T @ design)
    return design @ (axes / np.sqrt(eigenvalues)), eigenvalues, axes


def _decompose_gram(gram: Floats) -> tuple[Floats, Floats]:
    """Ascending eigenvalues and their vectors, without those that are lost in rounding."""
    eigenvalues, vectors = np.linalg.eigh(gram)
    is_resolved = eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues[-1] + 1e-300
    return eigenvalues[is_resolved], vectors[:, is_resolved]
