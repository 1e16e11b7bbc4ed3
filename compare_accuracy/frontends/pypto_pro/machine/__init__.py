"""The cores of an Ascend 950: their memories, their pipes, and what orders the pipes."""
