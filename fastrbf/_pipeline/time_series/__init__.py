"""Rows with a date, whose errors are shared between nearby times.

    y = f(z) + r(t, z) + noise

f is validated on whole blocks of time, so that it keeps only what a forecast can use. r fades beyond the data.
"""
