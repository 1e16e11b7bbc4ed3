"""Pairs the tensors of two sources, and gives each pair its status."""
