"""Explains a traced call that fails: who is to blame, which line, and which patch mends it."""
