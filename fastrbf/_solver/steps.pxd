from fastrbf._solver.objective cimport Objective


cdef class Step:
    cdef Objective objective
    cdef const double[::1] precision
    cdef double initial_damping, min_damping
    cdef int window

    cdef int prepare(self, const double* params, double damping) except -1 nogil
    cdef double propose(self, const double* gradient, double damping, double* step) except? -1 nogil
    cdef void observe(self, const double* step, const double* gradient, const double* new_gradient) noexcept nogil
