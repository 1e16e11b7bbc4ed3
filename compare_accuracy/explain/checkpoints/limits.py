"""Says what a run lacks for op-level answers, and how to get it."""

from collections.abc import Sequence

from ...base.words import joined
from ...errors import UnreadableError
from ...frontends.pypto.dumps.graph import Graph
from ...frontends.pypto.dumps.index import EmptyIndexError, IndexTooLargeError
from ...frontends.pypto.dumps.source import RunCheckpoints

_WAIT = "PyPTO finishes it only when the kernel's process ends: wait for that, or run it again."


def no_graph_note(error: UnreadableError, dumps: RunCheckpoints) -> str:
    verify = dumps.verify
    if isinstance(error, IndexTooLargeError):
        remedy = "Run the kernel on smaller shapes."
    elif verify.path is None:
        remedy = "It needs the verify option pass_verify_save_tensor=True, and the verify folder."
    elif verify.dumps_ops:
        remedy = (
            _WAIT if isinstance(error, EmptyIndexError) else "Restore it, or run the kernel again."
        )
    else:
        remedy = (
            "For that, run the kernel again with the verify option pass_verify_save_tensor=True."
        )
        if verify.alternates_saves and any(dumps.dumps(name)[1:] for name in dumps.names):
            remedy += " Only the index shows the order of the dumps of an unrolled loop, too."
    return f"No op can be named, as {str(error).rstrip('.')}. {remedy}"


def partial_graph_notes(
    graph: Graph,
    *,
    untied: Sequence[str],
    has_gaps: bool,
    lacks_files: bool,
    changed_files: Sequence[str],
) -> list[str]:
    notes = []
    if graph.ends_early:
        notes.append(f"The op index ends early, and is used as far as it goes. {_WAIT}")
    if not graph.is_listed:
        notes.append("The graph listing, with the source lines, is missing or incomplete.")
    elif has_gaps:
        notes.append("The op index has gaps, so there may be more suspects.")
    if untied:
        notes.append(f"No op could be tied to {joined(untied, 3)}.")
    if lacks_files:
        notes.append("Some ops' output files are missing, so their values were not looked at.")
    if changed_files:
        notes.append(
            f"The text of {joined(changed_files)} is not shown, as it has changed since the run."
        )
    return notes
