"""How rarely people make a slip. An edit's oddness is a sum of these.

That of a wrong operator, constant, axis or flag is 0.
"""

OTHER_OPERAND, ADDED_STEP, REMOVED_STEP = 1, 2, 3
OTHER_KIND_OF_OPERATOR = 4
OUT_OF_REACH = 2  # It names a local of another function.
USES_THE_UNUSED, LEAVES_UNUSED = -2, 2
INSIDE_A_LINE, INSIDE_A_COMPOSITE = 1, 3
