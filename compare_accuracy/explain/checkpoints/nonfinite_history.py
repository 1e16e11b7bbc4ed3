"""Says of each row with NaN or Inf whether it is the first."""

from collections.abc import Sequence

from ...compare.judgement import Judgement


def with_nonfinite_history(judgements: Sequence[Judgement]) -> list[Judgement]:
    affected = [judgement.row for judgement in judgements if judgement.makes_nonfinite]
    names = {row.name for row in affected}
    first = next((row for row in affected if row.inherited_from not in names), None)

    def history(judgement: Judgement) -> str:
        if (source := judgement.row.inherited_from) in names:
            return f"It is computed from {source}, which has some too."
        if first is None or judgement.row is first:
            return "No checkpoint before it has any."
        return f"The first checkpoint with any is {first.name}."

    return [
        j.with_sentence("nonfinite", history(j)) if j.makes_nonfinite else j for j in judgements
    ]
