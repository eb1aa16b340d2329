from fastrbf._kernels.kernel cimport Blocks, Kernel
from fastrbf._solver.objective cimport Objective


cdef class BlockCurvature:
    cdef Objective objective
    cdef Kernel kernel
    cdef Blocks blocks
    cdef const Py_ssize_t[::1] starts
    cdef double[:, ::1] lower
    cdef char[::1] memory

    cdef int refresh(self, const double* params, const double* diagonal) except -1 nogil
    cdef void solve(self, const double* vector, double* out) noexcept nogil
