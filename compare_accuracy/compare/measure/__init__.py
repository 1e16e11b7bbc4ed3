"""The rule, and the hot loop that applies it."""
