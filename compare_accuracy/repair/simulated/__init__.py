"""Edits of a kernel that orders its own pipes and cores, and the search among them."""
