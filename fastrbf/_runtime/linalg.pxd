cdef double dot(Py_ssize_t n, const double* x, const double* y) noexcept nogil
cdef void add_scaled(Py_ssize_t n, double factor, const double* x, double* y) noexcept nogil
cdef bint factorise(int n, double* matrix, int stride, int threads) noexcept nogil
cdef void solve_factorised(int n, const double* factor, double* vector) noexcept nogil
cdef void invert_factorised(int n, double* matrix, int stride) noexcept nogil
cdef double factorise_with_jitter(int n, const double* matrix, const double* diagonal, double* factor,
                                  int threads) noexcept nogil
