"""Runs a user's script, and records its reference and its kernel calls.

`launcher` and `journal` run anywhere. The rest imports torch and pypto, and runs only in the
script's own process.
"""
