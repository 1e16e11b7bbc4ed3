"""Runs the user's test, and records its reference, its kernel calls and its checks."""
