"""Measures how often the right cause is named first, and how often a false one is named.

python benchmarks/causes.py [--seed N] [--show]
"""

import argparse
import sys
from collections import Counter

import faults
import numpy as np

from compare_accuracy import compare_tensors

CASES_PER_CAUSE, CASES_PER_OTHER = 120, 60
LEAST_RIGHT, MOST_FALSE = 0.95, 0.01


def failing_case(random, fault, dtypes):
    """Draw until the fault is large enough to fail: only failures are explained."""
    while True:
        case = faults.Case.draw(
            random, dtypes, least_rank=2 if fault in faults.NEED_TWO_AXES else 1
        )
        if fault is faults.wrong_mask and min(case.shape[-2:]) < 16:
            continue  # In a few rows or columns, it is rightly called a region.
        golden = case.values()
        actual = fault(case, golden)
        actual = case.cast(actual, noisy=fault not in (faults.rounding, faults.wrap))
        result = compare_tensors(actual, case.cast(golden), rtol=case.rtol, atol=case.atol)
        if result.failed:
            return case, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="print each case that goes wrong")
    options = parser.parse_args()

    print(f"{'fault':<20}{'cases':>6}{'right':>7}{'silent':>8}{'false':>7}")
    totals = {True: Counter(), False: Counter()}
    for number, (fault, dtypes) in enumerate((faults.CAUSES | faults.NO_SIMPLE_CAUSE).items()):
        random = np.random.default_rng([options.seed, number])
        name, has_cause, counts = fault.__name__, fault in faults.CAUSES, Counter()
        for _ in range(CASES_PER_CAUSE if has_cause else CASES_PER_OTHER):
            case, result = failing_case(random, fault, dtypes)
            kinds = [finding.kind for finding in result.findings]
            # Any finding but the planted one counts as false, even if it is true of the values.
            outcome = "false" if set(kinds) - {name} else "right" if kinds else "silent"
            counts.update(("cases", outcome))
            if options.show and outcome != ("right" if has_cause else "silent"):
                print(" ", name, case.dtype, case.distribution, case.shape, end=" ")
                print(f"{result.warn_count}/{result.warn_budget}", *result.findings)
        totals[has_cause] += counts
        print(f"{name:<20}{counts['cases']:>6}{counts['right']:>7}{counts['silent']:>8}", end="")
        print(f"{counts['false']:>7}")

    planted, both = totals[True], totals[True] + totals[False]
    right, false = planted["right"] / planted["cases"], both["false"] / both["cases"]
    print(f"\nRight cause first: {planted['right']} of {planted['cases']} ({right:.1%})")
    print(f"False explanation: {both['false']} of {both['cases']} ({false:.2%})")
    sys.exit(right < LEAST_RIGHT or false > MOST_FALSE)


if __name__ == "__main__":
    main()
