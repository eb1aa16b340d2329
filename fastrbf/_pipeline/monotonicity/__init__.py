"""`monotonic_cst`: project a fitted function onto those that are monotonic in a box."""
