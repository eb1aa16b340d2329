"""The interface of the compiled variants. `void*` arrays have the variant's precision."""

cpdef enum Kind:
    # Functions of t^2, which need no square root.
    GAUSSIAN
    INVERSE_QUADRATIC
    INVERSE_MULTIQUADRIC
    THIN_PLATE
    # Functions of t.
    EXPONENTIAL
    MATERN32
    MATERN52
    WENDLAND
    EXP_POLYNOMIAL
    RATIONAL

cpdef enum LossKind:
    SQUARED_ERROR
    CROSS_ENTROPY
    TWEEDIE

cpdef enum Quantity:
    VALUE     # (rows, outputs)
    GRADIENT  # each row's values, and then (outputs, d), with respect to the mapped inputs
    HESSIAN   # the values, and then (outputs, d, d), likewise
    INPUTS    # (rows, d): the mapped inputs themselves

cdef enum:
    GROUP = 16          # units per pass of distance, activation and sum, so that their values stay in the L1 cache
    UNITS_PER_BOX = 64  # consecutive units that have one bounding box

cdef enum ErrorFlag:
    NOT_FINITE = 1
    NO_MEMORY = 2

cdef struct ActivationSpec:
    Kind kind
    double threshold
    bint is_even               # sigma is a function of the squared distance alone
    double support_radius      # sigma is exactly zero beyond this scaled distance; infinite for most
    double min_exponent        # exp(x) is flushed to zero below this
    const double* numerator    # the exponent or the numerator, in ascending powers
    const double* denominator  # also in ascending powers
    int n_numerator
    int n_denominator

cdef struct Units:
    int count
    int d
    int n_widths     # 1 or d
    int n_outputs
    bint signed_widths
    void* centers    # (count, d), in mapped coordinates
    void* widths     # (count, n_widths)
    void* coef       # (count, n_outputs)
    void* intercept  # (n_outputs,)
    void* slope      # (n_outputs, d), on the inputs before any mapping; or NULL
    void* transform  # (d, d), or NULL
    ActivationSpec activation
    LossKind loss    # used only in training
    double gain      # logits = gain * outputs
    double power     # of the Tweedie variance function

cdef struct Tiles:
    # Tile i of the run is at index (first + i * stride) % total.
    const void* data     # (tiles, d + n_outputs + 1, tile_rows): features, targets, weight
    const double* boxes  # (tiles, 2, d): lowest and highest corner; NULL to visit every unit
    Py_ssize_t total
    Py_ssize_t first
    Py_ssize_t count
    Py_ssize_t stride

cdef struct Queries:
    const double* X            # (rows, d)
    const double* origin       # (d,): inputs are mapped to transform @ ((x - origin) * scale)
    const double* scale        # (d,)
    const Py_ssize_t* order    # row indices in spatial order; NULL to evaluate every unit at every row
    const double* unit_boxes   # with `order`, (units / UNITS_PER_BOX, 2, d): bounding boxes of the units' supports
    const void* units_by_lane  # for one row: centres and widths as (groups, d + n_widths, GROUP); or NULL
    Py_ssize_t first
    Py_ssize_t count

cdef struct Blocks:
    const Py_ssize_t* starts  # (count + 1,): the row at which each block begins, and then the number of rows
    Py_ssize_t count
    int width                 # the size of the largest block
    char* memory              # for the factors


cdef class Kernel:
    cdef readonly int tile_rows
    cdef readonly object dtype

    cdef void load_params(self, Units* units, const double* params) noexcept nogil
    cdef size_t get_scratch_size(self, const Units* units, bint dense) noexcept nogil
    cdef double sum_loss(self, const Units* units, const Tiles* tiles, char* scratch, double* gradient) noexcept nogil
    cdef size_t get_batch_scratch_size(self, const Units* units) noexcept nogil
    cdef double sum_batch(self, const Units* units, const Tiles* tiles, char* scratch, int threads,
                          double* gradient) noexcept nogil
    cdef void sum_blocks(self, const Units* units, const Tiles* tiles, char* scratch, int width,
                         double* out) noexcept nogil
    cdef void sum_dense(self, const Units* units, const Tiles* tiles, char* scratch, double* out) noexcept nogil
    cdef int predict(self, const Units* units, const Queries* queries, Quantity quantity, double* out) noexcept nogil
    cdef int fill_design(self, const Units* units, const Queries* queries, double* values,
                         double* derivatives) noexcept nogil
    cdef void fill_derivatives(self, const Units* units, Py_ssize_t size, double* out) noexcept nogil
    cdef size_t get_factors_size(self, const Blocks* blocks) noexcept nogil
    cdef void factorise(self, const Blocks* blocks, const double* lower, int threads) noexcept nogil
    cdef void solve(self, const Blocks* blocks, const double* vector, double* out, int threads) noexcept nogil


# The order of the solver's parameters, which `Layout` mirrors for NumPy: (coefficients, centre, log widths) for each
# unit, then the trend (intercept, slope) of each output, then the transform.

cdef inline int get_unit_size(const Units* units) noexcept nogil:
    return units.n_outputs + units.d + units.n_widths


cdef inline Py_ssize_t get_trend_offset(const Units* units) noexcept nogil:
    return <Py_ssize_t>units.count * get_unit_size(units)


cdef inline int get_trend_size(const Units* units) noexcept nogil:
    return 1 + (units.d if units.slope else 0)


cdef inline Py_ssize_t get_transform_offset(const Units* units) noexcept nogil:
    return get_trend_offset(units) + units.n_outputs * get_trend_size(units)


cdef inline Py_ssize_t count_parameters(const Units* units) noexcept nogil:
    return get_transform_offset(units) + (units.d * units.d if units.transform else 0)


cdef ActivationSpec read_activation(activation, const double[::1] coefficients, double min_exponent)
