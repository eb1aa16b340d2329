"""The Levenberg-Marquardt loop."""

import numpy as np

from libc.math cimport INFINITY, fabs, isfinite

from fastrbf._solver.damping cimport Damping, update_damping
from fastrbf._runtime.deadline cimport get_time
from fastrbf._solver.objective cimport Objective
from fastrbf._solver.steps cimport Step

from fastrbf._solver.result import Result, Stop

cdef enum:
    MAX_REJECTIONS = 10  # consecutive, which multiply the damping by 2^55


cdef class Minimizer:
    """The state of one minimisation of objective + sum(precision * (params - prior_mean)^2) / 2."""

    cdef Step step
    cdef Objective objective, holdout
    cdef const double[::1] prior_mean
    cdef double[::1] params, gradient, trial, trial_gradient, update, best_params, losses
    cdef double loss, best_holdout_loss
    cdef Py_ssize_t iteration, best_iteration
    cdef Damping damping

    def __init__(self, Step step, start, prior_mean, Objective holdout):
        self.step = step
        self.objective = step.objective
        self.holdout = holdout
        self.prior_mean = prior_mean
        self.params, self.best_params = np.array([start, start], dtype=np.float64)
        self.gradient, self.trial, self.trial_gradient, self.update = np.zeros((4, len(start)))
        self.losses = np.empty(256)
        self.damping = Damping(step.initial_damping, 2)
        self.best_holdout_loss = INFINITY

    cdef double evaluate(self, const double* params, double* gradient, double loss_threshold) except? -1 nogil:
        cdef double loss, offset
        cdef double penalty = 0
        cdef Py_ssize_t p
        for p in range(self.objective.size):
            offset = params[p] - self.prior_mean[p]
            penalty += 0.5 * self.step.precision[p] * offset * offset
        self.objective.loss_threshold = loss_threshold - penalty
        self.objective.sum_loss(params, &loss, gradient)
        self.objective.loss_threshold = INFINITY
        for p in range(self.objective.size):
            gradient[p] += self.step.precision[p] * (params[p] - self.prior_mean[p])
        return loss + penalty

    cdef int take_step(self) except -1 nogil:
        """Raise the damping until a step lowers the loss, and take it. Returns whether one did."""
        cdef double predicted, trial_loss
        cdef Py_ssize_t p, _attempt
        self.step.prepare(&self.params[0], self.damping.value)
        for _attempt in range(MAX_REJECTIONS):
            if self.objective.deadline.is_expired():
                break
            predicted = self.step.propose(&self.gradient[0], self.damping.value, &self.update[0])
            trial_loss = INFINITY
            if predicted > 0:
                for p in range(self.objective.size):
                    self.trial[p] = self.params[p] + self.update[p]
                trial_loss = self.evaluate(&self.trial[0], &self.trial_gradient[0], self.loss)
            if update_damping(&self.damping, self.loss - trial_loss if isfinite(trial_loss) else 0, predicted,
                              self.step.min_damping):
                self.step.observe(&self.update[0], &self.gradient[0], &self.trial_gradient[0])
                self.params[:] = self.trial
                self.gradient[:] = self.trial_gradient
                self.loss = trial_loss
                self.iteration += 1
                return True
        return False

    cdef int record_loss(self) except -1 nogil:
        if self.iteration == self.losses.shape[0]:
            with gil:
                self.losses = np.resize(self.losses, 2 * self.iteration)
        self.losses[self.iteration] = self.loss
        return 0

    cdef int validate(self) except -1 nogil:
        cdef double loss
        self.holdout.sum_loss(&self.params[0], &loss, NULL)
        if loss < self.best_holdout_loss:
            self.best_params[:] = self.params
            self.best_holdout_loss = loss
            self.best_iteration = self.iteration
        return 0

    cdef bint has_converged(self, double tol, double atol) noexcept nogil:
        cdef Py_ssize_t window_start = self.iteration - self.step.window
        return window_start >= 0 and self.losses[window_start] - self.loss <= tol * fabs(self.loss) + atol

    cdef run(self, Py_ssize_t max_iter, double tol, double atol, double n_windows_no_change):
        cdef bint has_holdout = self.holdout is not None
        cdef Py_ssize_t window = self.step.window
        with nogil:
            self.loss = self.evaluate(&self.params[0], &self.gradient[0], INFINITY)
            while True:
                self.record_loss()
                if has_holdout and self.iteration % (window // 3) == 0:
                    self.validate()
                if not isfinite(self.loss) or self.has_converged(tol, atol) or self.iteration >= max_iter:
                    break
                if has_holdout and self.iteration - self.best_iteration >= n_windows_no_change * window:
                    break
                if not self.take_step():
                    break
            if has_holdout:
                self.validate()
        if self.objective.deadline.passed():
            return Stop.MAX_TIME
        if not isfinite(self.loss):
            return Stop.DIVERGED
        if self.has_converged(tol, atol):
            return Stop.CONVERGED
        if self.iteration >= max_iter:
            return Stop.MAX_ITER
        if has_holdout and self.iteration - self.best_iteration >= n_windows_no_change * window:
            return Stop.VALIDATION
        return Stop.NO_PROGRESS


def minimize(Step step, start, prior_mean, Py_ssize_t max_iter, double tol, Objective holdout=None,
             double n_windows_no_change=2, double atol=0):
    """Minimise from `start`, and return the parameters (P,), their holdout loss and a `Result`.

    It stops when the loss decreases by at most tol * |loss| + atol over the step's window: 3 dense steps, or 15 block
    steps. With a `holdout` it returns the parameters with the lowest holdout loss, and stops when that has not
    improved for `n_windows_no_change` windows.
    """
    cdef double start_time = get_time()
    cdef Minimizer minimizer = Minimizer(step, start, prior_mean, holdout)
    stop = minimizer.run(max_iter, tol, atol, n_windows_no_change)
    result = Result(np.array(minimizer.losses[:minimizer.iteration + 1]), get_time() - start_time, stop)
    return np.array(minimizer.params if holdout is None else minimizer.best_params), minimizer.best_holdout_loss, result
