"""From a failure to the ops and lines that can have caused it. Never changes a status."""
