"""The command line. Only this package prints, writes reports or exits."""
