"""Pairs tensors, measures them by the rule, and gives each pair its status."""
