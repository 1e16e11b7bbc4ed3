"""Sees what the test makes of each output."""
