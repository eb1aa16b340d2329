# A loss on one tile. `f` and `y` are (outputs, VECTORS). Each writes d loss / d f over `f` and returns its sum.
# Unless `hessian_root` is NULL it gets, for each row, a vector r of outputs for which r r' is the loss's Hessian in f.

cdef inline double compute_squared_error(vec* f, const vec* y, const vec* weight, vec* hessian_root) noexcept nogil:
    """Half the weighted squared error, for one output."""
    cdef vec residual
    cdef vec loss = splat(0)
    cdef int v
    for v in range(VECTORS):
        residual = f[v] - y[v]
        f[v] = weight[v] * residual
        loss += f[v] * residual
        if hessian_root:
            hessian_root[v] = vec_sqrt(weight[v])
    return sum_lanes(loss) / 2


cdef double compute_tweedie_deviance(real power, vec* f, const vec* y, const vec* weight,
                                     vec* hessian_root) noexcept nogil:
    """Half the weighted deviance about the mean exp(f), as `Tweedie` derives it. The Hessian is its expectation."""
    cdef vec log_mean, log_ratio, ratio, information, deviance
    cdef vec loss = splat(0)
    cdef vec limit = splat(40)  # on each logarithm, so that no product overflows float32
    cdef int v
    for v in range(VECTORS):
        log_mean = clip_magnitude(f[v], limit)
        log_ratio = clip_magnitude(vec_log(y[v] + splat(1e-30)) - log_mean, limit)
        ratio = if_less(splat(0), y[v], exp_bounded(log_ratio, splat(-80)), splat(0))
        information = weight[v] * exp_bounded(splat(2 - power) * log_mean, splat(-80))
        deviance = ratio * apply_box_cox(1 - power, log_ratio) - apply_box_cox(2 - power, log_ratio)
        loss += information * if_less(splat(0), y[v], deviance, splat(1 / (2 - power) if power < 2 else 0))
        f[v] = information * (splat(1) - ratio)
        if hessian_root:
            hessian_root[v] = vec_sqrt(information)
    return sum_lanes(loss)


cdef inline vec clip_magnitude(vec x, vec limit) noexcept nogil:
    return if_less(limit, x, limit, if_less(x, -limit, -limit, x))


cdef inline vec apply_box_cox(real exponent, vec log_x) noexcept nogil:
    """(x^exponent - 1) / exponent, or its limit near an exponent of zero, where that would lose its digits."""
    if -1e-3 < exponent < 1e-3:
        return log_x + splat(exponent / 2) * log_x * log_x
    return (exp_bounded(splat(exponent) * log_x, splat(-80)) - splat(1)) / splat(exponent)


cdef double compute_cross_entropy(int outputs, real gain, vec* f, const vec* y, const vec* weight, vec* hessian_root,
                                  size_t seed) noexcept nogil:
    """For logits gain * f, and class probabilities y. With one output, the other class has a logit of zero.

    With several, r r' is the Hessian only in expectation over random signs. The exact one costs `outputs` times more.
    """
    cdef vec max_output, total, target_output, root_sum, p
    cdef vec loss = splat(0)
    cdef int o, v, index
    for v in range(VECTORS):
        max_output = splat(0) if outputs == 1 else f[v]
        target_output = splat(0)
        root_sum = splat(0)
        for o in range(outputs):
            max_output = if_less(max_output, f[o * VECTORS + v], f[o * VECTORS + v], max_output)
            target_output += y[o * VECTORS + v] * f[o * VECTORS + v]
        total = exp_bounded(-splat(gain) * max_output, splat(-30)) if outputs == 1 else splat(0)
        for o in range(outputs):
            index = o * VECTORS + v
            f[index] = exp_bounded(splat(gain) * (f[index] - max_output), splat(-30))
            total += f[index]
        loss += weight[v] * (vec_log(total) + splat(gain) * (max_output - target_output))
        for o in range(outputs):
            index = o * VECTORS + v
            f[index] /= total
            if hessian_root:
                hessian_root[index] = vec_sqrt(f[index]) * generate_signs((seed * outputs + o) * VECTORS + v)
                root_sum += hessian_root[index]
        for o in range(outputs):
            index = o * VECTORS + v
            p = f[o * VECTORS + v]
            f[index] = splat(gain) * weight[v] * (p - y[index])
            if hessian_root:
                hessian_root[index] = (
                    vec_sqrt(p * (splat(1) - p)) if outputs == 1 else hessian_root[index] - p * root_sum
                )
                hessian_root[index] *= splat(gain) * vec_sqrt(weight[v])
    return sum_lanes(loss)


cdef inline vec generate_signs(unsigned long long seed) noexcept nogil:
    """A pseudo-random sign per lane, from the high bits of a multiplicative hash of `seed`."""
    cdef vec signs = splat(1)
    cdef int lane
    seed = (seed + 1) * 0x9E3779B97F4A7C15ULL
    seed = (seed ^ (seed >> 29)) * 0xBF58476D1CE4E5B9ULL
    for lane in range(LANES):
        (<real*>&signs)[lane] = 1 if (seed >> (63 - lane)) & 1 else -1
    return signs
