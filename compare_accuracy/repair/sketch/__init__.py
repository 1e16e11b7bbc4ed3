"""Reads a kernel's source into a graph by ourselves, so that an edit of it can be tried at once.

PyPTO takes a tenth of a second or more to compile each edit, and this takes a millisecond or two.
Nothing rests on a sketch being right. It is used only if, unedited, it gives the outputs that
PyPTO's graph gave; and an edit that it favours is then tried with PyPTO, by the user's test.
It runs none of the user's code.
"""
