"""Says where a traced test proves less than it seems to."""

from collections.abc import Collection, Iterator, Sequence

from ...base.facts import Fact, fact
from ...reference.recording import RecordedArgument, Recording
from ...tensors.boxes import whole
from .outputs import Judged


def notices(
    recording: Recording, judged: Sequence[Judged], constant_calls: Collection[int]
) -> Iterator[Fact]:
    if constant_calls:
        kernels = dict.fromkeys(recording.calls[call].kernel for call in sorted(constant_calls))
        yield fact("constant_inputs", kernels=list(kernels))
    if (names := _unchecked(recording, judged)) and any(j.check for j in judged):
        yield fact("unchecked_output", names=names)


def _unchecked(recording: Recording, judged: Sequence[Judged]) -> list[str]:
    """An output that a later call takes is checked through that call."""
    last_use = {
        given.before.start: number
        for number, call in enumerate(recording.calls)
        for given in call.arguments
        if given.before
    }
    rivals = {check.rival for check in recording.checks}
    return [
        j.row.name
        for j in judged
        if j.check is None and j.argument.after and j.output not in rivals
        if last_use.get(j.argument.after.start, -1) <= j.output.call
    ]


def calls_with_constant_inputs(recording: Recording) -> set[int]:
    def is_constant(given: RecordedArgument) -> bool:
        tensor = recording.tensor(given.before)
        if tensor is None or not tensor.size:
            return False
        row = tensor.read((*(range(1) for _ in tensor.shape[:-1]), *whole(tensor.shape[-1:])))
        first = row.flat[0]
        return bool((row == first).all() and (tensor.read(whole(tensor.shape)) == first).all())

    found = set()
    for number, call in enumerate(recording.calls):
        read = [a for a in call.arguments if a.before and a.before.size > 1 and not a.is_unread]
        read = [a for a in read if a.before and a.before.dtype.kind == "float"] or read
        if call.has_finished and any(not a.after for a in read) and all(map(is_constant, read)):
            found.add(number)
    return found
