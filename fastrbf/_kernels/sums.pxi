# Sums over rows for training: the loss and its gradient.

cdef enum:
    PANEL_ROWS = 512  # rows of the Jacobian in one BLAS call

cdef struct Workspace:
    # The current tile.
    const vec* x
    const vec* z
    int* active
    int n_active
    vec* values           # (n_active, VECTORS)
    vec* derivatives
    vec* output_gradient  # (outputs, VECTORS): d loss / d f
    vec* hessian_root     # (outputs, VECTORS): the square root of the loss's Hessian in f, as in losses.pxi
    # Units near the current run of tiles, and near all the tiles of this call.
    int* nearby
    int n_nearby
    int* relevant
    int n_relevant
    double* box
    vec* mapped           # (d, VECTORS)
    vec* dz               # (d, VECTORS)
    vec* columns          # (unit_size, VECTORS)
    vec* partial          # (P,): the gradient, not yet summed across lanes; zero between calls
    real* panel           # (P, PANEL_ROWS + LANES)
    real* product         # (P, P)


cdef size_t partition_scratch(const Units* units, bint dense, size_t cursor, Workspace* work, int depth=1,
                              int slices=1) noexcept nogil:
    """Point `work` into the scratch at `cursor`, sized for `depth` tiles and `slices` slices. Returns its end."""
    cdef size_t count = units.count
    cdef size_t tile_bytes = VECTORS * sizeof(vec)
    cdef size_t size = count_parameters(units)
    cdef size_t depth_bytes = depth * tile_bytes
    work.partial = <vec*>allocate_aligned(&cursor, size * sizeof(vec))
    work.values = <vec*>allocate_aligned(&cursor, count * depth_bytes)
    work.derivatives = <vec*>allocate_aligned(&cursor, count * depth_bytes + 64) + 1
    work.output_gradient = <vec*>allocate_aligned(&cursor, slices * units.n_outputs * depth_bytes)
    work.hessian_root = <vec*>allocate_aligned(&cursor, units.n_outputs * tile_bytes)
    work.mapped = <vec*>allocate_aligned(&cursor, units.d * depth_bytes)
    work.dz = <vec*>allocate_aligned(&cursor, slices * units.d * depth_bytes)
    work.columns = <vec*>allocate_aligned(&cursor, get_unit_size(units) * tile_bytes)
    work.active = <int*>allocate_aligned(&cursor, (count + 1) * sizeof(int))
    work.nearby = <int*>allocate_aligned(&cursor, (count + 1) * sizeof(int))
    work.relevant = <int*>allocate_aligned(&cursor, (count + 1) * sizeof(int))
    work.box = <double*>allocate_aligned(&cursor, 2 * units.d * sizeof(double))
    work.panel = <real*>allocate_aligned(&cursor, size * (PANEL_ROWS + LANES) * sizeof(real) * dense)
    work.product = <real*>allocate_aligned(&cursor, size * size * sizeof(real) * dense)
    return cursor


cdef inline Py_ssize_t get_tile_index(const Tiles* tiles, Py_ssize_t i) noexcept nogil:
    return (tiles.first + i * tiles.stride) % tiles.total


cdef int find_units_for_tiles(const Units* units, const Tiles* tiles, Py_ssize_t start, Py_ssize_t stop,
                              const int* candidates, int count, double* box, int* out) noexcept nogil:
    cdef const double* tile_box
    cdef Py_ssize_t i
    cdef int k
    cdef int d = units.d
    clear_box(box, d)
    for i in range(start, min(stop, tiles.count)):
        tile_box = tiles.boxes + get_tile_index(tiles, i) * 2 * d
        for k in range(d):
            extend_box(box, d, k, tile_box[k], tile_box[d + k])
    return find_active_units(units, candidates, count, box, out)


cdef void select_units(const Units* units, const Tiles* tiles, Py_ssize_t i, Workspace* work) noexcept nogil:
    """Set work.active to the units whose support overlaps tile i. Tiles must be processed in order."""
    cdef int j
    if tiles.boxes:
        if i == 0:
            work.n_relevant = find_units_for_tiles(
                units, tiles, 0, tiles.count, NULL, units.count, work.box, work.relevant
            )
        if i % TILES_PER_RUN == 0:
            work.n_nearby = find_units_for_tiles(
                units, tiles, i, i + TILES_PER_RUN, work.relevant, work.n_relevant, work.box, work.nearby
            )
        work.n_active = find_units_for_tiles(units, tiles, i, i + 1, work.nearby, work.n_nearby, work.box, work.active)
    elif i == 0:
        work.n_active = work.n_nearby = units.count
        for j in range(units.count):
            work.active[j] = work.nearby[j] = j


cdef double forward_tile(const Units* units, const Tiles* tiles, Py_ssize_t i, Workspace* work, bint store_values,
                         bint curvature) noexcept nogil:
    """Return the loss on tile i, and set work.output_gradient.

    `store_values` also stores each unit's values and derivatives, and `curvature` sets work.hessian_root.
    """
    select_units(units, tiles, i, work)
    set_tile_inputs(units, tiles, i, work)
    if units.transform:
        transform_inputs(units, work.x, work.mapped, VECTORS)
    write_trend(units, work)
    add_units(units, work, store_values)
    return compute_tile_loss(units, tiles, i, work, curvature)


cdef inline void set_tile_inputs(const Units* units, const Tiles* tiles, Py_ssize_t i, Workspace* work) noexcept nogil:
    work.x = <const vec*>tiles.data + get_tile_index(tiles, i) * (units.d + units.n_outputs + 1) * VECTORS
    work.z = work.mapped if units.transform else work.x


cdef void write_trend(const Units* units, Workspace* work) noexcept nogil:
    """Initialise f to the trend. work.output_gradient holds f until `compute_tile_loss`."""
    cdef vec[VECTORS] trend
    cdef int k, o, v
    for o in range(units.n_outputs):
        for v in range(VECTORS):
            trend[v] = splat((<real*>units.intercept)[o])
        for k in range(get_trend_size(units) - 1):
            for v in range(VECTORS):
                trend[v] += splat((<real*>units.slope)[o * units.d + k]) * work.x[k * VECTORS + v]
        for v in range(VECTORS):
            work.output_gradient[o * VECTORS + v] = trend[v]


cdef void add_units(const Units* units, Workspace* work, bint store_values) noexcept nogil:
    cdef vec* values
    cdef int o, group, start, count
    for group in range((work.n_active + GROUP - 1) // GROUP):
        start = group * GROUP
        count = min(<int>GROUP, work.n_active - start)
        values = work.values + start * VECTORS * store_values
        compute_squared_distances(units, work.active + start, count, work.z, values, VECTORS)
        activate(units, count * VECTORS, values, work.derivatives + start * VECTORS if store_values else NULL, NULL)
        for o in range(units.n_outputs):
            add_values(units, work.active + start, count, values, o, work.output_gradient + o * VECTORS, VECTORS)


cdef double compute_tile_loss(const Units* units, const Tiles* tiles, Py_ssize_t i, Workspace* work,
                              bint curvature) noexcept nogil:
    cdef vec* hessian_root = work.hessian_root if curvature else NULL
    cdef const vec* y = work.x + units.d * VECTORS
    if units.loss == LossKind.SQUARED_ERROR:
        return compute_squared_error(work.output_gradient, y, y + VECTORS, hessian_root)
    if units.loss == LossKind.TWEEDIE:
        return compute_tweedie_deviance(units.power, work.output_gradient, y, y + VECTORS, hessian_root)
    cdef const vec* weight = y + units.n_outputs * VECTORS
    return compute_cross_entropy(
        units.n_outputs, units.gain, work.output_gradient, y, weight, hessian_root, get_tile_index(tiles, i)
    )


cdef inline real get_deferred_coef(const Units* units, int j, int outputs) noexcept nogil:
    """A single output's coefficient is left out of `backprop_to_distance`, and applied once to the sums."""
    return get_coef(units, j, 0) if outputs == 1 else 1


cdef inline void backprop_to_distance(const Units* units, const Workspace* work, int i, const vec* upstream,
                                      int outputs, vec* out) noexcept nogil:
    """Chain `upstream`, a derivative in f of shape (outputs, VECTORS), to the i-th active unit's squared distance."""
    cdef int o, v
    for v in range(VECTORS):
        out[v] = upstream[v] if outputs == 1 else splat(0)
    for o in range(outputs if outputs > 1 else 0):
        for v in range(VECTORS):
            out[v] += splat(get_coef(units, work.active[i], o)) * upstream[o * VECTORS + v]
    for v in range(VECTORS):
        out[v] *= work.derivatives[i * VECTORS + v]


cdef void backprop_units(const Units* units, Workspace* work) noexcept nogil:
    """Add this tile's gradient in the units to work.partial, without the factors that `flush_units` applies."""
    # Constant arguments specialise the code for each common case.
    if units.n_outputs > 1:
        backprop_units_inline(units, work, units.transform != NULL, units.n_outputs)
    elif units.transform:
        backprop_units_inline(units, work, True, 1)
    else:
        backprop_units_inline(units, work, False, 1)


cdef inline void backprop_units_inline(const Units* units, Workspace* work, bint mapped, int outputs) noexcept nogil:
    cdef vec[VECTORS] g
    cdef vec[2] first, second  # two accumulators each, to hide the latency of addition
    cdef vec center, offset, moment, factor
    cdef const vec* z = work.z
    cdef vec* dz = work.dz
    cdef vec* sums
    cdef real width, twice_coef  # a literal 2 inside the loop would promote the product to double
    cdef int i, j, k, o, v
    cdef int d = units.d
    cdef int size = get_unit_size(units)
    cdef int has_feature_widths = units.n_widths > 1
    if mapped:
        memset(dz, 0, d * VECTORS * sizeof(vec))
    for i in range(work.n_active):
        j = work.active[i]
        sums = work.partial + <Py_ssize_t>j * size
        backprop_to_distance(units, work, i, work.output_gradient, outputs, g)
        for o in range(outputs):
            sums[o] += dot_tiles(work.output_gradient + o * VECTORS, work.values + i * VECTORS)
        sums += outputs
        twice_coef = 2 * get_deferred_coef(units, j, outputs)
        for k in range(d):
            center = splat(get_center(units, j)[k])
            width = get_width(units, j, k)
            factor = splat(twice_coef * width * width)
            for v in range(VECTORS):
                offset = z[k * VECTORS + v] - center
                moment = g[v] * offset
                first[v % 2] = moment if v < 2 else first[v % 2] + moment
                second[v % 2] = moment * offset if v < 2 else second[v % 2] + moment * offset
                if mapped:
                    dz[k * VECTORS + v] += factor * moment
            sums[k] += first[0] + first[1]
            sums[d + k * has_feature_widths] += second[0] + second[1]


cdef void backprop_globals(const Units* units, Workspace* work) noexcept nogil:
    """Add this tile's gradient in the trend, and from work.dz in the transform, to work.partial."""
    cdef vec* sums
    cdef int i, k, o, v
    cdef int d = units.d
    for o in range(units.n_outputs):
        sums = work.partial + get_trend_offset(units) + o * get_trend_size(units)
        for v in range(VECTORS):
            sums[0] += work.output_gradient[o * VECTORS + v]
        for k in range(get_trend_size(units) - 1):
            sums[1 + k] += dot_tiles(work.output_gradient + o * VECTORS, work.x + k * VECTORS)
    if units.transform:
        sums = work.partial + get_transform_offset(units)
        for i in range(d):
            for k in range(d):
                sums[i * d + k] += dot_tiles(work.dz + i * VECTORS, work.x + k * VECTORS)


cdef inline vec dot_tiles(const vec* a, const vec* b) noexcept nogil:
    cdef vec even = a[0] * b[0]
    cdef vec odd = a[1] * b[1]
    cdef int v
    for v in range(2, VECTORS, 2):
        even += a[v] * b[v]
        odd += a[v + 1] * b[v + 1]
    return even + odd


cdef inline double flush_lanes(vec* partial) noexcept nogil:
    cdef double total = sum_lanes(partial[0])
    partial[0] = splat(0)
    return total


cdef void flush_units(const Units* units, Workspace* work, double* gradient) noexcept nogil:
    """Move the lanes' sums into float64, before rounding error accumulates."""
    cdef Py_ssize_t p
    cdef double factor
    cdef int i, j, k
    cdef int d = units.d
    for i in range(work.n_nearby):
        j = work.nearby[i]
        p = <Py_ssize_t>j * get_unit_size(units)
        for k in range(units.n_outputs):
            gradient[p + k] += flush_lanes(work.partial + p + k)
        p += units.n_outputs
        for k in range(d):
            factor = 2 * get_deferred_coef(units, j, units.n_outputs) * get_width(units, j, k) * get_width(units, j, k)
            gradient[p + k] -= factor * flush_lanes(work.partial + p + k)
            if k < units.n_widths:
                gradient[p + d + k] += factor * flush_lanes(work.partial + p + d + k)


cdef void flush_globals(const Units* units, Workspace* work, double* gradient) noexcept nogil:
    cdef Py_ssize_t p
    for p in range(get_trend_offset(units), count_parameters(units)):
        gradient[p] += flush_lanes(work.partial + p)


cdef double accumulate_loss(const Units* units, const Tiles* tiles, Workspace* work, double* gradient) noexcept nogil:
    cdef double loss = 0
    cdef Py_ssize_t i
    for i in range(tiles.count):
        loss += forward_tile(units, tiles, i, work, gradient != NULL, False)
        if not gradient:
            continue
        backprop_units(units, work)
        backprop_globals(units, work)
        if (i + 1) % TILES_PER_RUN == 0 or i + 1 == tiles.count:
            flush_units(units, work, gradient)
            flush_globals(units, work, gradient)
    return loss
