"""The words for each fact in the answer of a trace."""

import re
import shlex
from collections.abc import Callable, Iterable
from string import Formatter
from typing import Any

from ..base.facts import Fact
from ..base.words import capitalized, counted, joined, number, setting
from . import ordering
from .ordering import place_name

_VERDICTS = {
    "text": "{text}",
    "own_fault": "A part of the answer is missing: {error}",
    "on_evaluator": "No device was used: the kernels ran on the CPU, on our evaluator.",
    "on_interpreter": "No device was used: the kernels ran on the CPU, on PyPTO's interpreter.",
    "no_kernel_call": "The test called no kernel, so there is nothing to judge. trace follows the "
    "functions that are decorated with pypto.frontend.jit or pl.jit, and blocks of pypto.function. "
    "A file that only defines tests needs: trace -m pytest FILE",
    "none_ran": "The test builds {kernels:and} but runs no kernel, so there is nothing to judge.",
    "all_skipped": "Every test was skipped or expected to fail, so there is nothing to judge. "
    "Tests that are marked for another chip need --chip.",
    "ending": "{message:ending}",
    "no_output": "{kernels:and} changed none of its arguments, or all are ignored, so there is no "
    "verdict. Check that it stores its result.",
    "no_golden": "{kernels:and} wrote {outputs:and}, but no golden was found, so there is no "
    "verdict. Compare it with the reference in the test, as with torch.testing.assert_close.",
    "unseen_check": "We saw no check of {name}, and it differs from what seems to be its golden, "
    "so there is no verdict. Compare the two in the test, as with torch.testing.assert_close.",
    "doubt": "{name} differs, but that is no verdict. {reason}",
    "unchecked_output": "We saw no check of {names:and} against a golden.",
    "constant_inputs": "Each input of {kernels:and} holds one value throughout, so a wrong offset "
    "or axis may not show, and no patch is sought. Use random inputs.",
    "strict": "Deal with the notices: with --strict, they fail the run.",
    "passed": "Checked for the Ascend {chips:and}: {parts:and}.",
    "passed_in_part": "Checked for the Ascend {chips:and}: {parts:and}. Not checked: {left:and}.",
    "passed_on_device": "Checked on the device: the outputs are right.",
    "passed_on_cpu": "Checked on the CPU: the outputs are right.",
    "checked_values": "the outputs are right",
    "checked_compiling": "PyPTO's passes take each kernel",
    "checked_undefined": "nothing undefined reaches them",
    "checked_order": "no pipes or cores race or wait for ever",
    "compiling": "compiling",
    "undefined_behaviour": "whether anything is undefined",
    "wrong_on_device": "{name} is right on the CPU and wrong on the device.",
    "not_arithmetic": "The fault is in a compiler pass or on the device, not in the kernel's "
    "arithmetic.",
    "look_at_device": "Trace it with --passes. If that finds nothing, look at synchronisation and "
    "memory reuse.",
    "within_given_tolerance": "The outputs are within the tolerance that you gave, but not the "
    "test's own.",
    "drop_tolerance": "To get a line, leave that tolerance out.",
    "rejects_ignored": "The test rejects an output that is ignored.",
    "drop_ignore": "Leave --ignore out.",
    "fails_elsewhere": "The test fails, though no output that we compared is wrong.",
    "look_at_assertion": "Look at what that assertion checks.",
    "untied_assertion": "The test fails, at an assertion that we could not tie to an output.",
    "compare_directly": "If it is about one, compare that with the reference directly, as with "
    "torch.testing.assert_close.",
    "lint": "--lint finds {text}",
    "other_calls": "This says nothing of {count:other failing call}. Mend this, and trace the test "
    "again.",
    "needs_torch": "The run has no answer for these options, and working one out needs torch.",
    "no_line": "No line can be named: {reason:clause}.",
    "damaged": "The run is damaged, so no line is named: {reason:clause}. Copy it again, or trace "
    "the script again.",
    "rejected_at": "The test's check{place:at?} rejects it.",
    "accepted_at": "The test's check{place:at?} accepts it, with no golden.",
    "agrees_with_guess": "No check of it was seen. It agrees with the test's last value of its "
    "size: {text}",
    "differs_from_guess": "No check of it was seen. It differs from the test's last value of its "
    "size, which may not be its golden: {text}",
    "tolerated_output": "The test accepts it, but it fails our rule for {dtype} (rtol={rtol:set}, "
    "atol={atol:set}).",
    "checked_indirectly": "The test checks a value that it computes from it, and these are that "
    "value's figures.",
    "checked_in_part": "The test compares {share:.0%} of it, and so do we.",
    "used_tolerance": "The worst element of {name} uses {share:.0%} of the test's tolerance.",
}
_LINES = {
    "differs": "{names:and} {names:differ} from the reference.",
    "rejected": "The test rejects {names:and}, with no golden to go by.",
    "tie": "Neither is wrong: torch's topk{place:at?} does not say which element comes first.",
    "avoid_ties": "Compare the values that are picked, or use inputs without ties.",
    "rivals": "{kernels:and} give different results. Either may be the wrong one.",
    "rivals_part": "They part at {places:ats}.",
    "ask_a_reference": "To tell which is right, compare one of them with a reference in torch.",
    "first_to_part": "Its output is the first that {other} does not have.",
    "partly": "It agrees in only {agreeing} of {executions} executions.",
    "scaled": "Its values are {factor:n4} times the reference's.",
    "shifted": "It has the reference's values, but perhaps from other places than it should.",
    "first_unmatched": "It is the first line whose values are not in the reference.",
    "left_out": "Without the {op} in `{text}`, on line {line}, the reference gives the kernel's "
    "output.",
    "never_read": "The kernel never reads {name}, and the reference does.",
    "reads_too_little": "For {elements} of {output}, the reference uses a part of {name} that the "
    "kernel does not read.",
    "reads_too_much": "For {elements} of {output}, the kernel uses a part of {name} that the "
    "reference does not.",
    "never_stored": "No store reaches {elements} of {name}, where the golden differs.",
    "makes_nan": "It is the first op that makes a NaN from values that have none.",
    "no_store": "The graph that PyPTO made has no store to {name}. If the kernel has `{name} = "
    "...`, write `{name}[:] = ...`.",
    "likeliest_shown": "There is no patch. The likeliest line is {place:at}.",
    "likeliest_weak": "There is no patch. The likeliest line is {place:at}, but the evidence is "
    "weak.",
    "likeliest": "The likeliest line is {place:at}. {evidence:say}",
    "counterpart": "The reference, at {place:at}: {text}",
    "no_edits": "No edit of {kernel} could be built: {reason:clause}.",
    "no_standby": "Edits are built in a fork of the test, so a search needs `trace` itself.",
    "tried_in_vain": "We tried {count:edit}, and none mends it.",
    "right_inside": "{place:at} is still right: it gives a step inside the reference's `{text}`, "
    "at {theirs:at}.",
    "right_up_to": "{place:at} is still right: it gives the reference's `{text}`, at {theirs:at}.",
    "nothing_right": "No line is known to be right throughout.",
    "stored_twice": "Two tiles are stored over each other, at {elements} of {name}.",
    "changes_nothing": "It gives the same values as its operand, up to rounding.",
    "loop_never_runs": "This loop never runs.",
    "always_empty": "Its valid shape has no element, in any iteration.",
    "branch_never_taken": "One branch of this condition is never taken.",
    "left_over": "{iteration:it} reads {name:tensor} as an earlier tile left it.",
    "linted": "{text}.",
    "other_shape": "{name} is declared as {declared:shape}, but the test passes {passed:shape}.",
    "at_line": "{place:at}: {what:say}",
}
_PATCHES = {
    "change": "`{new}` in place of `{old}`",
    "removal": "removing `{old}` from there",
    "insertion": "`{new}` after it",
    "insertion_before": "`{new}` before it",
    "edit_helps": "With {changes:and}, much of what is wrong comes out right, but not all.",
    "edit_mends_values": "With {changes:and}, the values are right, but another fault is left.",
    "edit_by_chance": "With {changes:and}, the values are right, but not for other inputs.",
    "passes_it": "It gives the number that {place:at} uses.",
    "edit_passes": "With {changes:and}, the test passes.",
    "edit_mends_check": "With {changes:and}, this check passes.",
    "edit_fails": "With {changes:and}, our evaluator gives the golden, but the test fails: "
    "{reasons:and}.",
    "edit_undecided": "With {changes:and}, our evaluator gives the golden. That is not proven: "
    "{reasons:and}.",
    "writes_only_to_project": "the sandbox that this system allows has no network, and refuses "
    "writes outside the project's folder",
    "had_run_before": "it ran in a sandbox with no network, on the files that its first run left",
    "not_tried": "it was not tried",
    "still_wrong": "{name} of {kernel} is wrong{test:in?}",
    "still_miscompiled": "the compiled result of {kernel} is not right",
    "skipped": "the test is skipped{test:in?}",
    "stopped": "{reason:clause}",
    "kernel_unchanged": "The kernel is unchanged: the patch is in the code around it.",
    "patch_passes": "With this patch, the test passes:",
    "patch_mends": "With this patch, that is mended:",
    "other_fault": "The test still fails, for another fault: {reasons:and}.",
    "trusts_reference": "The patch takes the reference to be right.",
    "apply_with_git": "Apply it with: git apply {file:shell}",
    "apply_with_patch": "Apply it with: patch --binary -p1 -d {folder:shell} < {file:shell}",
}
_PRECISION = {
    "no_exact": "Neither side is measured against an exact result, as {reason}.",
    "unseen_steps": "Neither side is measured against an exact result, as the reference uses "
    "values whose steps we did not see.",
    "may_be_rounding": "The difference is small enough to be rounding.",
    "not_only_rounding": "It is not only rounding: in float64, the two still differ by {error:n}.",
    "not_all": "That is not all: in float64, the two still differ by {error:n}. Look for a "
    "constant or an approximation that differs.",
    "errors": "The kernel is off by {kernel:n} from the exact result (relative L2), and the "
    "reference by {reference:n}.",
    "of_reference": "The reference for {name}",
    "not_finite": "{subject:say} has NaN or Inf where the exact result has none.",
    "only_one_off": "{subject:say} is off by {error:n} from the exact result (relative L2), and "
    "the {other} by only {others_error:n}.",
    "further": "{subject:say} is {ratio} times further from the exact result than the {other} is.",
    "both_nan": "{name} and its golden are both NaN in {count:element}, and otherwise differ by no "
    "more than rounding. Most checks reject NaN: look at the inputs.",
    "within_tolerance": "{name} is within the test's tolerance, so its check fails for another "
    "reason, such as the dtype: read its message.",
    "whose_rounding": "{name} differs from the reference only by rounding, but we cannot "
    "tell whose.",
    "both_far": "{name} agrees with the reference in float64, but not as the two run. Look for a "
    "step that overflows, cancels, or divides by nearly zero on these inputs.",
    "between_steps": "{name} differs where a value lies between two steps of a quantizer, and the "
    "least rounding decides which it gets. Neither side is wrong.",
    "tests_too_tight": "The test's tolerance is too tight.",
    "ours_too_tight": "The tolerance that we applied is too tight.",
    "asks_equal_bits": "It asks for equal bits, but the two round at different steps.",
    "rtol_below_step": "rtol={rtol:set} is below one step of {dtype} ({step:n}).",
    "atol_too_small": "atol={atol:set} leaves no room for the rounding of elements near zero.",
    "needs": "To compare {name}, it needs rtol={rtol:set}, atol={atol:set}.",
    "needs_flags": "To compare {name}, give --rtol {rtol:set} --atol {atol:set}.",
    "it": "It {remark:say}.",
    "rounds": "rounds to {dtype}",
    "rounds_often": "rounds to {dtype} {count:time}",
    "own_rounding": "the output's own rounding",
    "overflows": "overflows {dtype}",
    "scalar_overflows": "has a scalar that a device holds in {dtype}, where it is infinite",
    "expm1_cancels": "is exp(x) - 1 on a device, which loses what is near zero",
    "cancels": "cancels: its operands are {ratio:n} times as large as its result",
    "magnified": "needs more than {dtype} holds: a value overflows, or a later step magnifies the "
    "loss",
}
_COMPILER = {
    "miscompiled": "Nothing fails on the tensor graph of {kernel}, but PyPTO's compiler gets "
    "{tensor} wrong: {elements}.",
    "tiling_passes": "With these tile shapes, the test passes and the compiled result is right:",
    "way_round": "The patch is a way round a fault of the compiler: the kernel is right without "
    "it. Report the fault to PyPTO.",
    "tilings_tried": "We tried {count:other tiling}, in vain.",
    "try_tilings": "Try other tile shapes there, or another release of PyPTO, and report the "
    "fault.",
    "pass_unknown": "The result is wrong after the last pass. Which pass broke it is not known.",
    "pass_first": "The result is wrong from the pass {first} on. It is right {before}.",
    "pass_between": "The result is wrong from the pass {first} on. It is right {before}; the fault "
    "may also lie in a pass between them: the results of {unknown} could not be compared.",
    "starts_at": "It starts at {place:at}: {source}",
    "ends_at": "We cannot see where it starts. It ends at {place:at}: {source}",
    "tiles_there": "The tile shapes there are {tiles}{origin:from?}.",
    "tiles_at": "{tiles} at {place:at}",
    "tiles_near": "Next to it, they are {others:and}.",
    "passes_right": "The compiler was checked on {calls:call} of {kernels:and}: after its last "
    "pass, what the loop bodies give ({results:result}) is what they give in the tensor graph, up "
    "to rounding.",
    "passes_unchecked": "The compiler was not checked on {kernel}. {reasons:sentences}",
    "passes_wrong": "In call {call}, of {kernel}, the compiled graph gives another {tensor} than "
    "the tensor graph: {elements}.",
    "passes_in_part": "The compiler was checked on {compared} of the {total:result} of {kernel}'s "
    "loop bodies. {reasons:sentences}",
}
_UNDEFINED = {
    "plainly": "{fault:sentence}.",
    "passes_but": "The test passes here, but {fault:say}.",
    "depends_on": "{name} depends on {source:say}",
    "store_outside_found": "the kernel stores outside {name:tensor}",
    "index_store_outside_found": "the kernel stores outside {name:tensor}",
    "read_outside_source": "a read outside {name:tensor}",
    "index_outside_source": "a read outside {name:tensor}",
    "entry_outside_source": "a read outside {name:tensor}",
    "padding_source": "the padding of a tile",
    "unwritten_source": "{name:tensor}, where nothing has written it",
    "unset_source": "what {name} held before the call, and nothing had set that",
    "repeated_index_source": "the order of two updates of one place",
    "parallel_stores_source": "the order of two parallel stores to one place",
    "store_outside": "{iteration:it} stores {span:span}. A device does not cut a store at the "
    "tensor's edge.",
    "index_store_outside": "{iteration:it} stores at {span:index}. A device neither wraps an index "
    "nor checks it.",
    "read_outside": "{iteration:it} reads {span:span}. A device does not cut a load at the "
    "tensor's edge.",
    "index_outside": "{iteration:it} looks up {span:index}. A device neither wraps an index nor "
    "checks it.",
    "entry_outside": "{iteration:it} uses the entry of {name:tensor} at {span:index}. A device "
    "neither wraps an index nor checks it.",
    "padding": "{iteration:it} takes {span:valid}. On a device, the rest holds garbage.",
    "unwritten": "{iteration:it} reads {name:tensor} where nothing has written it. On a device, "
    "that is garbage.",
    "unset": "It sets nothing, so {name} holds garbage.",
    "reads_unset": "It reads {name} before anything has set it.",
    "repeated_index": "{iteration:it} updates one place of {name:tensor} twice, and PyPTO leaves "
    "open which value stays.",
    "parallel_stores": "{iteration:it} stores where an earlier iteration did, with parallel=True.",
    "gives_shape": "It gives {name} its shape.",
    "gives_valid_shape": "It gives the tile its valid shape.",
    "loses_valid_shape": "An operand is a tail, but PyPTO counts all of the result as valid.",
    "stale": "This call runs the binary of an earlier call of {kernel}, as it would on a device.",
    "stale_line": "It would compile to something else now, but PyPTO does not compile again when "
    "a global or an attribute changes.",
    "pass_as_argument": "Pass what changes to the kernel as an argument.",
}
_REFUSALS = {
    "refused": "PyPTO cannot compile {kernel}{place:at?}{source:code?}. It says: {reason}.",
    "refused_too": "PyPTO does not compile {kernel}",
    "operands": "The operands are {operands:and}.",
    "tensor": "{dtype} {shape:shape}",
    "number": "the {type} {value}",
    "tilings": "The tile shapes in force are {tilings:and}.",
    "vector_tiles": "{tiles:tiles} from {place:at}",
    "cube_tiles": "{tiles:cube} from {place:at}",
    "comprehension": "In a kernel's own body, a comprehension or a lambda sees none of its names: "
    "write it out, or move it into a helper.",
    "cycle": "One loop body reads a tensor and stores into the same tensor. Store into another "
    "argument; the caller may pass one tensor for both.",
    "other_chip": "If it is meant for the Ascend 950, give --chip 950.",
    "tiling_compiles": "With these tile shapes, it compiles and the test passes:",
    "compiling_unchecked": "Whether PyPTO compiles {kernel} was not checked: {reason:clause}.",
}
TEMPLATES = _VERDICTS | _LINES | _UNDEFINED | _REFUSALS | _PATCHES | _PRECISION | _COMPILER
TEMPLATES |= ordering.TEMPLATES

_LACKED_BY_PYPTO = re.compile(
    r"module '?pypto[\w.]*'? has no attribute|No module named 'pypto|cannot import name .* 'pypto"
    r"|type object '\w+' has no attribute|unexpected keyword argument"
    r"|[Ii]nvalid option|key not found"
)


def say(*facts: Fact) -> str:
    return " ".join(_Words().vformat(TEMPLATES[fact["kind"]], (), fact) for fact in facts)


def sentences(facts: Iterable[Fact]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(say, facts)))


def _said(value: Any) -> str:
    return say(value) if isinstance(value, dict) else str(value)


def _ending(message: str) -> str:
    hint = " If PyPTO raised that, the test was written for another release than this one."
    return f"{message.rstrip('.!')}." + hint * bool(_LACKED_BY_PYPTO.search(message))


def _subject(iteration: Any) -> str:
    indices = ", ".join(f"{name}={value}" for name, value in iteration)
    return f"At {indices}, it" if indices else "It"


def _span(span: Any) -> str:
    axis, start, stop, length = span
    return f"{start}:{stop} of axis {axis}, whose length is {length}"


_FORMS: dict[str, Callable[[Any], str]] = {
    **ordering.FORMS,
    "say": _said,
    "and": lambda items: joined(map(_said, items)),
    "at": place_name,
    "ats": lambda lines: joined(map(place_name, lines)),
    "at?": lambda line: f" at {place_name(line)}" if line else "",
    "from?": lambda line: f", from {place_name(line)}" if line else "",
    "in?": lambda name: f" in {name}" if name else "",
    "n": lambda value: number(value, 2),
    "n4": lambda value: number(value, 4),
    "set": setting,
    "shell": shlex.quote,
    "clause": lambda text: text.rstrip("."),
    "sentences": lambda texts: " ".join(f"{capitalized(text)}." for text in texts),
    "differ": lambda names: "differ" if len(names) > 1 else "differs",
    "ending": _ending,
    "sentence": lambda found: re.sub("^the ", "The ", say(found)),
    "tensor": lambda name: name or "a tensor",
    "it": _subject,
    "span": _span,
    "index": lambda span: f"index {span[1]} of axis {span[0]}, whose length is {span[3]}",
    "valid": lambda span: f"{span[1]}:{span[2]} of axis {span[0]}, where only {span[3]} are valid",
    "code?": lambda text: f", in `{text}`" if text else "",
    "shape": lambda shape: "x".join("?" if n < 0 else str(n) for n in shape),
    "tiles": lambda tiles: f"({', '.join(map(str, tiles))})",
    "cube": lambda tiles: str(tuple(tiles[at : at + 2] for at in range(0, len(tiles), 2))),
}


class _Words(Formatter):
    """A format is a name in `_FORMS`, a noun to count, or one of Python's own."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec in _FORMS:
            return _FORMS[format_spec](value)
        is_noun = format_spec[:1].isalpha()
        return counted(value, format_spec) if is_noun else format(value, format_spec)
