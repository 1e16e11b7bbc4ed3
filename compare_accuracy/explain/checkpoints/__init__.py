"""From a failing checkpoint back to the ops and lines that can have caused it."""
