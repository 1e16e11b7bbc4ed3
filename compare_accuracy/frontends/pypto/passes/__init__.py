"""Checks PyPTO's compiler passes."""
