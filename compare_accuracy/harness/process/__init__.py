"""The test's process: how it is started, and what is set up in it."""
