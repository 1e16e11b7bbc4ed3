"""Explains a failure from its values. Loaded only for a failure."""
