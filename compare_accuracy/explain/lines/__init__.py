"""Finds the line at which a traced kernel parts from its reference."""
