"""Finds two common mistakes in a kernel's source, without importing it."""

from .files import lint_file

__all__ = ["lint_file"]
