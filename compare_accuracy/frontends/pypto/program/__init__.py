"""Loads the graph that PyPTO's front end makes of a kernel."""
