"""Explains a failure by the pattern of its wrong values."""
