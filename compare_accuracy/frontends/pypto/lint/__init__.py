"""Finds common mistakes in a kernel's source, without importing it."""

from .files import lint

__all__ = ["lint"]
