"""Cores, memory, deadlines and linear algebra."""
