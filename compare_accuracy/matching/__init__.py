"""Matches a kernel's ops to a recording of its reference by value, and says where they part."""
