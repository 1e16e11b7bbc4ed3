"""Reads the files that tensors are saved in."""
