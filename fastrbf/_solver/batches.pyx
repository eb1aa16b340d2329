"""Mini-batch descent: many small updates, each on a few hundred rows.

Far from a minimum, a batch's gradient has nearly the direction of the full gradient. It is preconditioned by the
blocks, scaled to change the function by a set amount, and applied with Nesterov momentum. That amount falls linearly
to zero, so the length of a run is planned in advance. The result is a moving average of the last iterates.
The constants come from an evolution strategy on eight tables.
"""

import numpy as np

from libc.math cimport NAN, cbrt, isfinite, sqrt

from fastrbf._runtime.deadline cimport get_time
from fastrbf._runtime.linalg cimport dot
from fastrbf._solver.blocks cimport BlockCurvature
from fastrbf._solver.objective cimport BatchedObjective

from fastrbf._solver.result import Result, Stop

cdef enum:
    WARM_UP_BATCHES = 5       # over which the updates grow to their full length
    MIN_REFRESH_PERIOD = 6    # batches between refreshes of the blocks, which change fastest at first
    MAX_REFRESH_PERIOD = 320

cdef double STEP_LENGTH = 0.0134   # the change in the function, over sqrt(batch rows) * cbrt(its RMS error)
cdef double MOMENTUM = 0.92
cdef double AVERAGING_RATE = 30    # the average spans about the last 1 / AVERAGING_RATE of the iterates
cdef double ERROR_SMOOTHING = 0.2  # the weight of the newest batch in the error
cdef double TIME_FRACTION = 0.9    # of the time to the deadline, within which the updates shrink to zero


cdef class BatchDescent:
    """Minimises a sum over rows in random order, plus a Gaussian prior of diagonal `precision` around `prior_mean`.

    `starts` is as for `BlockCurvature`.
    """

    cdef BatchedObjective rows
    cdef BlockCurvature curvature
    cdef const double[::1] precision, prior_mean
    cdef double[::1] position, average, momentum, gradient, direction
    cdef double error  # mean squared, on recent batches

    def __init__(self, BatchedObjective rows, precision, prior_mean, starts):
        self.rows = rows
        self.precision = precision
        self.prior_mean = prior_mean
        self.curvature = BlockCurvature(rows, starts, "float32")  # a batch's noise far exceeds the rounding error

    def minimize(self, start, Py_ssize_t row_count, Py_ssize_t batch_rows, Py_ssize_t first_row=0,
                 double first_scale=1, double last_scale=0):
        """The parameters (P,) and a `Result`, after batches of `row_count` rows in all, from `first_row` and around.

        The updates fall from `first_scale` to `last_scale` times their full length, and sooner if time is short.
        An iteration is a pass over the rows. Its loss is estimated from its batches, as the parameters moved.
        """
        cdef BatchedObjective rows = self.rows
        cdef double start_time = get_time()
        cdef double seconds = TIME_FRACTION * (rows.deadline.end - start_time)
        cdef Py_ssize_t batch_tiles = min(max(1, batch_rows // rows.tile_rows), rows.n_tiles)
        cdef Py_ssize_t batch_count = max(1, (row_count - 1) // (batch_tiles * rows.tile_rows) + 1)
        cdef Py_ssize_t epoch_batches = (rows.n_tiles - 1) // batch_tiles + 1
        cdef Py_ssize_t tile = first_row // rows.tile_rows
        cdef Py_ssize_t next_refresh = 0
        cdef Py_ssize_t index = 0
        cdef double progress = 0
        cdef double scale
        cdef double loss = 0
        cdef double[::1] losses = np.empty(batch_count)
        self.position, self.average = np.array([start, start], dtype=np.float64)
        self.momentum, self.gradient, self.direction = np.zeros((3, rows.size))
        self.error = 0
        with nogil:
            while progress < 1:
                if index >= next_refresh:
                    self.refresh()
                    next_refresh = index + MIN_REFRESH_PERIOD + min(4 * index, <Py_ssize_t>MAX_REFRESH_PERIOD)
                scale = first_scale + progress * (last_scale - first_scale)
                scale *= min(1.0, (index + 1.0) / (WARM_UP_BATCHES + 1))
                loss = self.update(tile % rows.n_tiles, batch_tiles, scale, index)
                if not isfinite(loss):
                    break
                losses[index] = loss
                tile += batch_tiles
                index += 1
                progress = max(<double>index / batch_count, (get_time() - start_time) / seconds)
        batch_losses = np.asarray(losses)[:index]
        offsets = np.arange(0, index, epoch_batches)
        epoch_losses = np.add.reduceat(batch_losses, offsets) / np.diff(offsets, append=index)
        stop = Stop.MAX_ITER
        if rows.deadline.passed() or (index < batch_count and isfinite(loss)):
            stop = Stop.MAX_TIME
        elif index < batch_count:
            stop = Stop.NO_PROGRESS
        return np.array(self.average), Result(np.r_[batch_losses[:1], epoch_losses], get_time() - start_time, stop)

    cdef int refresh(self) except -1 nogil:
        cdef double* diagonal = &self.direction[0]
        cdef Py_ssize_t p
        self.rows.fill_damping(&self.position[0], diagonal)
        for p in range(self.rows.size):
            diagonal[p] += self.precision[p]
        return self.curvature.refresh(&self.position[0], diagonal)

    cdef double update(self, Py_ssize_t first, Py_ssize_t count, double scale, Py_ssize_t index) except? -1 nogil:
        """On `count` tiles. Returns their estimate of the whole loss, or NaN if they gave no descent direction."""
        cdef Py_ssize_t p
        cdef Py_ssize_t size = self.rows.size
        cdef double* position = &self.position[0]
        cdef double* average = &self.average[0]
        cdef double* momentum = &self.momentum[0]
        cdef double* gradient = &self.gradient[0]
        cdef double* direction = &self.direction[0]
        cdef const double* precision = &self.precision[0]
        cdef const double* prior_mean = &self.prior_mean[0]
        cdef double direction_weight, error, length, penalty, squared_norm, weight
        cdef double beta = MOMENTUM
        cdef double factor = <double>self.rows.n_tiles / count
        cdef double loss = factor * self.rows.sum_batch(position, first, count, gradient)
        for p in range(size):
            direction[p] = precision[p] * (position[p] - prior_mean[p])
            gradient[p] = factor * gradient[p] + direction[p]
        penalty = (dot(size, direction, position) - dot(size, direction, prior_mean)) / 2
        self.curvature.solve(gradient, direction)
        squared_norm = dot(size, gradient, direction)
        if not (squared_norm > 0 and isfinite(squared_norm + loss)):
            return NAN
        error = max(0.0, 2 * loss / self.rows.total_weight)
        self.error += (ERROR_SMOOTHING if index else 1) * (error - self.error)
        length = scale * STEP_LENGTH * sqrt(<double>count * self.rows.tile_rows) * cbrt(sqrt(self.error))
        direction_weight = (1 - beta) * sqrt(self.rows.total_weight / squared_norm)
        weight = (AVERAGING_RATE + 1) / (AVERAGING_RATE + 1 + index)
        for p in range(size):
            momentum[p] = beta * momentum[p] + direction_weight * direction[p]
            position[p] -= length * (beta * momentum[p] + direction_weight * direction[p])
            average[p] += weight * (position[p] - average[p])
        return loss + penalty
