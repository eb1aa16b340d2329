"""Fit the transforms that turn the user's columns into numbers. `encoding.py` has their order."""
