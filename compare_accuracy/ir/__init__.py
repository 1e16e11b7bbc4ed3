"""A kernel as a graph of ops, and the evaluator that runs it. It knows no kernel language."""
