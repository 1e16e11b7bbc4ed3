"""What the test computed with torch and numpy, which can be evaluated again.

`replay` and `fused` import torch. A recording of version 1 holds its values, and needs neither.
"""
