"""Levenberg-Marquardt: one loop, two kinds of step, and objectives that sum over rows."""
