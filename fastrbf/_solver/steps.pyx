"""Damped Gauss-Newton steps: dense, and block-preconditioned L-BFGS."""

import numpy as np

from libc.math cimport NAN, sqrt
from libc.string cimport memcpy

from fastrbf._solver.blocks cimport BlockCurvature
from fastrbf._runtime.linalg cimport add_scaled, dot, factorise, solve_factorised


cdef class Step:
    """Proposes steps for an objective plus a Gaussian prior of diagonal `precision`."""

    def __init__(self, Objective objective, const double[::1] precision):
        self.objective = objective
        self.precision = precision

    cdef int prepare(self, const double* params, double damping) except -1 nogil:
        """Update the curvature for new `params`."""
        return 0

    cdef double propose(self, const double* gradient, double damping, double* step) except? -1 nogil:
        """Write a step and return the decrease that it predicts, or NaN if there is no valid step."""
        return NAN

    cdef void observe(self, const double* step, const double* gradient, const double* new_gradient) noexcept nogil:
        """Update the state after an accepted step."""


cdef class DenseStep(Step):
    """Solves (J'J + precision + damping) step = -gradient. Costs m P^2."""

    cdef double[:, ::1] matrix, factor

    def __init__(self, Objective objective, precision, double damping=1e-3):
        Step.__init__(self, objective, precision)
        self.matrix, self.factor = np.empty((2, objective.size, objective.size))
        self.initial_damping = damping * objective.total_weight
        self.min_damping = 1e-20 * objective.total_weight
        self.window = 3

    cdef int prepare(self, const double* params, double damping) except -1 nogil:
        return self.objective.sum_curvature(params, 0, &self.matrix[0, 0])

    cdef double propose(self, const double* gradient, double damping, double* step) except? -1 nogil:
        cdef Py_ssize_t i
        cdef Py_ssize_t size = self.objective.size
        for i in range(size):
            memcpy(&self.factor[i, 0], &self.matrix[i, 0], (i + 1) * sizeof(double))
            self.factor[i, i] += self.precision[i] + damping
            step[i] = -gradient[i]
        if not factorise(size, &self.factor[0, 0], size, self.objective.threads):
            return NAN
        solve_factorised(size, &self.factor[0, 0], step)
        return 0.5 * (damping * dot(size, step, step) - dot(size, gradient, step))


cdef class BlockStep(Step):
    """Uses only each unit's diagonal block of J'J, and estimates the coupling between units from secant pairs.

    This is the L-BFGS two-loop recursion with the damped blocks as the initial matrix, and costs about one gradient.
    Summing the blocks costs many gradients, so between refreshes extra damping shortens the step instead.
    `starts` is as for `BlockCurvature`.
    """

    cdef BlockCurvature curvature
    cdef double[:, ::1] past_steps, gradient_changes  # (memory, P): recent steps, and their secant differences
    cdef double[::1] products, weights, scratch
    cdef int memory, n_pairs, n_iterations, period
    cdef double scale

    def __init__(self, Objective objective, precision, starts, double damping=1e-4, int memory=12, int period=30):
        Step.__init__(self, objective, precision)
        self.curvature = BlockCurvature(objective, starts)
        self.memory = memory
        self.period = period
        self.past_steps, self.gradient_changes = np.empty((2, memory, objective.size))
        self.products, self.weights = np.empty((2, memory))
        self.scratch = np.empty(objective.size)
        self.initial_damping = self.min_damping = damping * objective.total_weight
        self.window = 15
        self.scale = 1

    cdef int prepare(self, const double* params, double damping) except -1 nogil:
        cdef Py_ssize_t p
        # The blocks change fastest at first, while new coefficients grow.
        if self.n_iterations % self.period == 0 or self.n_iterations == self.period // 4:
            for p in range(self.objective.size):
                self.scratch[p] = self.precision[p] + self.min_damping
            self.curvature.refresh(params, &self.scratch[0])
            self.rescale()
        self.n_iterations += 1
        return 0

    cdef void rescale(self) noexcept nogil:
        """The blocks underestimate the curvature of overlapping units. Scale them to fit the newest secant pair."""
        cdef int newest = (self.n_pairs + self.memory - 1) % self.memory
        cdef double inverse_curvature
        if self.n_pairs:
            self.curvature.solve(&self.gradient_changes[newest, 0], &self.scratch[0])
            inverse_curvature = dot(self.objective.size, &self.gradient_changes[newest, 0], &self.scratch[0])
            self.scale = self.products[newest] / inverse_curvature if inverse_curvature > 0 else 1
        else:
            self.scale = 1 / sqrt(self.curvature.blocks.count + 1.0)

    cdef double propose(self, const double* gradient, double damping, double* step) except? -1 nogil:
        cdef Py_ssize_t p
        cdef Py_ssize_t size = self.objective.size
        cdef double* residual = &self.scratch[0]
        cdef double correction
        cdef double length = self.min_damping / damping
        cdef int i, slot
        cdef int oldest = max(0, self.n_pairs - self.memory)
        memcpy(residual, gradient, size * sizeof(double))
        for i in range(self.n_pairs - 1, oldest - 1, -1):
            slot = i % self.memory
            self.weights[slot] = dot(size, &self.past_steps[slot, 0], residual) / self.products[slot]
            add_scaled(size, -self.weights[slot], &self.gradient_changes[slot, 0], residual)
        self.curvature.solve(residual, step)
        for p in range(size):
            step[p] *= self.scale
        for i in range(oldest, self.n_pairs):
            slot = i % self.memory
            correction = self.weights[slot] - dot(size, &self.gradient_changes[slot, 0], step) / self.products[slot]
            add_scaled(size, correction, &self.past_steps[slot, 0], step)
        for p in range(size):
            step[p] *= -length
        return -dot(size, gradient, step) * (1 - 0.5 * length)

    cdef void observe(self, const double* step, const double* gradient, const double* new_gradient) noexcept nogil:
        cdef Py_ssize_t p
        cdef Py_ssize_t size = self.objective.size
        cdef int slot = self.n_pairs % self.memory
        cdef double product
        for p in range(size):
            self.scratch[p] = new_gradient[p] - gradient[p]
        product = dot(size, step, &self.scratch[0])
        if product > -1e-3 * dot(size, step, gradient):  # only positive curvature keeps the matrix definite
            memcpy(&self.past_steps[slot, 0], step, size * sizeof(double))
            memcpy(&self.gradient_changes[slot, 0], &self.scratch[0], size * sizeof(double))
            self.products[slot] = product
            self.n_pairs += 1
            self.rescale()
