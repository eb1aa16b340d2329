"""The objective for rows in memory: the kernels' sums, parallelised over chunks of rows."""

import numpy as np

from libc.math cimport NAN, exp, sqrt
from libc.string cimport memset

from fastrbf._kernels.kernel cimport (
    Tiles, Units, count_parameters, get_transform_offset, get_trend_offset, get_trend_size, get_unit_size,
    read_activation,
)
from fastrbf._runtime.team cimport SpareCores, parallel_for
from fastrbf._solver.objective cimport BatchedObjective

from fastrbf._runtime.threads import prepare_kernel_threads

cdef enum:
    MAX_PARTIAL_BYTES = 1 << 22  # of chunk sums stored at once, unless the threads need more
    MIN_CHUNK_ROWS = 1024        # to amortise the reduction of a chunk's sum
    MAX_CHUNK_WORK = 1 << 28     # in (row, parameter) pairs, so that the deadline is checked often
    REDUCTION_SIZE = 2048        # entries of the chunk sums that a thread reduces at a time
    SAMPLE_ROWS = 512            # for the blocks, or SAMPLE_ROWS_PER_UNIT if that is more
    SAMPLE_ROWS_PER_UNIT = 4

cdef double BATCH_DAMPING = 0.01  # for each row, over the root of the number of units


cdef struct ChunkGroup:  # the chunks of one sum whose results are stored at once
    void* objective
    SumKind kind
    Tiles tiles
    Py_ssize_t width, n_chunks, first, count, length, slot_size
    double* partial  # (count, slot)
    double* out      # (length,)


cdef class RowSums(BatchedObjective):
    """The weighted sum of the loss for networks of one `layout` on packed `rows`.

    The chunks of rows depend only on the problem's size, and their sums are added in order,
    so the result is bit-identical on any number of threads. After the deadline it is NaN.
    An increase in `spare_cores` takes effect at the next sum.
    """

    def __init__(self, rows, layout, int threads=1, SpareCores spare_cores=None):
        BatchedObjective.__init__(self, layout.size, rows.total_weight)
        self.kernel = rows.kernel
        self.fit_intercept = layout.fit_intercept
        self.base_cores = threads
        self.spare_cores = spare_cores or SpareCores()
        self.arrays = [layout.activation._coefficients]
        cdef Units* units = &self.units
        k = layout.n_outputs
        units.count = layout.n_units
        units.d = layout.d
        units.n_widths = layout.n_widths
        units.n_outputs = k
        units.loss = layout.likelihood.kind
        units.gain = layout.likelihood.gain
        units.power = layout.likelihood.power
        units.centers = self.allocate(layout.n_units * layout.d)
        units.coef = self.allocate(layout.n_units * k)
        units.widths = self.allocate(layout.n_units * layout.n_widths)
        units.intercept = self.allocate(k)
        units.slope = self.allocate(k * layout.d) if layout.has_slope else NULL
        units.transform = self.allocate(layout.d**2) if layout.mapped else NULL
        # Products of two activations must stay clear of subnormal numbers, which are slow.
        units.activation = read_activation(
            layout.activation, self.arrays[0], -30 if self.kernel.dtype == "f4" else -150
        )
        self.tiles.data = self.retain(rows.tiles)
        self.tiles.stride = 1
        self.tile_rows = self.kernel.tile_rows
        self.tiles.count = self.tiles.total = self.n_tiles = len(rows.tiles)
        if layout.local and rows.boxes is not None:
            self.tiles.boxes = <const double*>self.retain(rows.boxes)
        self.partial = np.empty(0)
        self.batch_scratch = np.empty(0, np.byte)

    cdef int ensure_threads(self, bint dense) except -1 nogil:
        """Ensure a thread for each currently available core, and scratch for each thread."""
        if self.cores != self.base_cores + self.spare_cores.cores or dense > self.sized_for_dense:
            self.allocate_threads(dense or self.sized_for_dense)
        return 0

    cdef int allocate_threads(self, bint dense) except -1 with gil:
        self.cores = self.base_cores + self.spare_cores.cores
        self.sized_for_dense = dense
        self.threads = prepare_kernel_threads(self.cores)
        self.scratch = np.zeros((self.threads, self.kernel.get_scratch_size(&self.units, dense)), np.byte)
        return 0

    cdef int allocate_batch_scratch(self) except -1 with gil:
        self.batch_scratch = np.zeros(self.kernel.get_batch_scratch_size(&self.units), np.byte)
        return 0

    cdef void* retain(self, array) except NULL:
        self.arrays.append(array)
        return <void*><size_t>array.ctypes.data

    cdef void* allocate(self, size) except NULL:
        return self.retain(np.zeros(size + self.kernel.tile_rows, self.kernel.dtype))

    cdef int sum_loss(self, const double* params, double* loss, double* gradient) except -1 nogil:
        loss[0] = self.sum_tiles(GRADIENT if gradient else LOSS, params, self.tiles, 1 if gradient else 0, gradient)
        return 0

    cdef double sum_batch(self, const double* params, Py_ssize_t first, Py_ssize_t count,
                          double* gradient) except? -1 nogil:
        cdef Tiles batch = self.tiles
        batch.first = first
        batch.count = count
        batch.boxes = NULL
        self.ensure_threads(False)
        if not self.batch_scratch.shape[0]:
            self.allocate_batch_scratch()
        self.kernel.load_params(&self.units, params)
        memset(gradient, 0, self.size * sizeof(double))
        if self.deadline.is_expired():
            return NAN
        cdef double loss = self.kernel.sum_batch(&self.units, &batch, &self.batch_scratch[0], self.threads, gradient)
        self.freeze_intercepts(GRADIENT, 1, gradient)
        return loss

    cdef void fill_damping(self, const double* params, double* out) noexcept nogil:
        """Damp each parameter by how far it moves a unit, measured in that unit's length scales."""
        cdef const Units* units = &self.units
        cdef Py_ssize_t j, k, p
        cdef Py_ssize_t d = units.d
        cdef double damping = BATCH_DAMPING * self.total_weight / sqrt(<double>units.count)
        for j in range(units.count):
            p = j * get_unit_size(units)
            for k in range(units.n_outputs):
                out[p + k] = 3 * damping / units.n_outputs
            p += units.n_outputs
            for k in range(d):
                out[p + k] = 0.55 * d * damping * exp(2 * params[p + d + k % units.n_widths])
                out[p + d + k % units.n_widths] = d // units.n_widths * damping
        for p in range(get_trend_offset(units), self.size):
            out[p] = 0 if p < get_transform_offset(units) else 250 * damping  # the transform moves every unit

    cdef int sum_curvature(self, const double* params, int width, double* out) except -1 nogil:
        cdef Py_ssize_t i
        cdef Py_ssize_t rows = max(<int>SAMPLE_ROWS, SAMPLE_ROWS_PER_UNIT * self.units.count)
        cdef Tiles sample = self.tiles
        cdef double scale
        if width == 0:
            self.sum_tiles(DENSE, params, self.tiles, self.size, out)
            return 0
        if not self.tiles.boxes:  # a sample would miss most compactly supported units
            sample.stride = max(1, sample.total * self.kernel.tile_rows // rows)
            sample.count = (sample.total + sample.stride - 1) // sample.stride
        self.sum_tiles(BLOCKS, params, sample, width, out)
        scale = <double>sample.total / sample.count
        for i in range(self.size * width):
            out[i] *= scale
        return 0

    cdef Py_ssize_t count_chunks(self, SumKind kind, Py_ssize_t rows) noexcept nogil:
        cdef Py_ssize_t n_chunks = 1
        cdef Py_ssize_t min_rows = MIN_CHUNK_ROWS
        cdef double work = <double>rows * self.size * (self.size / 32.0 if kind == DENSE else 1)
        if kind == DENSE:
            min_rows = max(min_rows // 2, 4 * self.size)
        elif self.tiles.boxes:  # a chunk touches few units, but its sum spans them all
            min_rows = max(min_rows, self.size // 16)
            work = 0
        elif kind == BLOCKS:
            min_rows //= 4
        while 2 * n_chunks * min_rows <= rows and n_chunks < 64:
            n_chunks *= 2
        while work / n_chunks > MAX_CHUNK_WORK and 2 * n_chunks * MIN_CHUNK_ROWS <= rows:
            n_chunks *= 2
        return n_chunks

    cdef double sum_tiles(self, SumKind kind, const double* params, Tiles tiles, Py_ssize_t width,
                          double* out) except? -1 nogil:
        """Sum over a run of tiles into `out`, (size, width), and return the loss."""
        self.ensure_threads(kind == DENSE)
        cdef Py_ssize_t i
        cdef Py_ssize_t length = self.size * width
        cdef Py_ssize_t n_chunks = self.count_chunks(kind, tiles.count * self.kernel.tile_rows)
        cdef Py_ssize_t slot_size = length + 16  # a chunk's sum, its loss, and padding against false sharing
        cdef Py_ssize_t group_size = min(
            n_chunks, self.threads * max(1, MAX_PARTIAL_BYTES // (8 * slot_size * self.threads))
        )
        cdef double loss = 0
        if self.partial.shape[0] < group_size * slot_size:
            with gil:
                self.partial = np.empty(group_size * slot_size)
        cdef ChunkGroup group = ChunkGroup(
            <void*>self, kind, tiles, width, n_chunks, 0, 0, length, slot_size, &self.partial[0], out
        )
        self.kernel.load_params(&self.units, params)
        while group.first < n_chunks:
            group.count = min(group_size, n_chunks - group.first)
            parallel_for(sum_group_chunk, &group, group.count, self.threads, False)
            parallel_for(reduce_segment, &group, (length + REDUCTION_SIZE - 1) // REDUCTION_SIZE, self.threads, True)
            for i in range(group.count):
                loss += group.partial[i * slot_size + length]
            group.first += group.count
            if group.first < n_chunks and self.deadline.is_expired():
                return NAN
        if length:
            self.freeze_intercepts(kind, width, out)
        return loss

    cdef void sum_chunk(self, SumKind kind, Tiles tiles, Py_ssize_t chunk, Py_ssize_t n_chunks, Py_ssize_t width,
                        int thread, double* out) noexcept nogil:
        cdef Py_ssize_t length = self.size * width
        cdef Py_ssize_t start = chunk * tiles.count // n_chunks
        cdef char* scratch = &self.scratch[thread, 0]
        tiles.first += start * tiles.stride
        tiles.count = (chunk + 1) * tiles.count // n_chunks - start
        memset(out, 0, (length + 1) * sizeof(double))
        if self.deadline.is_expired():
            out[length] = NAN
        elif kind == DENSE:
            tiles.boxes = NULL
            self.kernel.sum_dense(&self.units, &tiles, scratch, out)
        elif kind == BLOCKS:
            self.kernel.sum_blocks(&self.units, &tiles, scratch, width, out)
        else:
            out[length] = self.kernel.sum_loss(&self.units, &tiles, scratch, out if kind == GRADIENT else NULL)

    cdef void freeze_intercepts(self, SumKind kind, Py_ssize_t width, double* out) noexcept nogil:
        """Unless `fit_intercept`, zero the intercepts' gradient and curvature, so that the solver never moves them."""
        cdef Py_ssize_t i, offset, output
        for output in range(0 if self.fit_intercept else self.units.n_outputs):
            offset = get_trend_offset(&self.units) + output * get_trend_size(&self.units)
            memset(out + offset * width, 0, width * sizeof(double))
            if kind == DENSE:
                for i in range(offset, count_parameters(&self.units)):
                    out[i * width + offset] = 0
            elif kind == BLOCKS:
                for i in range(offset, offset + min(width, get_trend_size(&self.units))):
                    out[i * width] = 0


cdef void sum_group_chunk(void* context, Py_ssize_t i, int thread) noexcept nogil:
    cdef const ChunkGroup* group = <ChunkGroup*>context
    cdef double* out = group.partial + i * group.slot_size
    (<RowSums>group.objective).sum_chunk(
        group.kind, group.tiles, group.first + i, group.n_chunks, group.width, thread, out
    )


cdef void reduce_segment(void* context, Py_ssize_t segment, int _thread) noexcept nogil:
    cdef const ChunkGroup* group = <ChunkGroup*>context
    cdef Py_ssize_t i, p
    cdef Py_ssize_t start = segment * REDUCTION_SIZE
    cdef Py_ssize_t count = min(<Py_ssize_t>REDUCTION_SIZE, group.length - start)
    cdef double* out = group.out + start
    cdef const double* partial
    if group.first == 0:
        memset(out, 0, count * sizeof(double))
    for i in range(group.count):
        partial = group.partial + i * group.slot_size + start
        for p in range(count):
            out[p] += partial[p]
