"""Output formats. Each reads a Report and nothing else."""
