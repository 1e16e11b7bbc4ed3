"""Which of a kernel's values lie where in the reference, and nothing else."""
