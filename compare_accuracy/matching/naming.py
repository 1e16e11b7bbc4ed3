"""What the source calls each step's value."""

from functools import cache

from ..dumps.opcodes import STORE
from .program import Program, Site, Step


class Names:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.named_sites = cache(self._last_sites_of_lines)

    def of(self, step: Step) -> str:
        return self.variable(step) or self._unnamed(step)

    def as_operand(self, value: Step, user: Step) -> str:
        origin = value
        while not origin.computes and not self.variable(origin) and origin.inputs():
            origin = origin.inputs()[-1]
        is_earlier = (
            origin.line is not None
            and origin.frame != user.frame
            and len(origin.loops) >= len(user.loops) > 0
        )
        name = self.of(value)
        if is_earlier:
            return f"the last iteration's {name}"
        has_namesake = any(other is not value and self.of(other) == name for other in user.parents)
        is_unclear = has_namesake and self.variable(origin)
        return f"the {name} of line {origin.line.number}" if is_unclear and origin.line else name

    def variable(self, step: Step) -> str | None:
        if step.op is None:
            return step.argument
        if step.line and step.site in self.named_sites(step.call):
            return self._program.source.syntax(step.line.file).name_at(step.line.number)
        return None

    def _unnamed(self, step: Step) -> str:
        if not step.computes and (sources := step.inputs()):
            return self.of(sources[-1])
        return f"the {step.opcode} of line {step.line.number}" if step.line else "that operand"

    def _last_sites_of_lines(self, call: int) -> dict[Site, None]:
        """A line's last op gives the value that it assigns or returns; top-k gives two."""
        last: dict[object, Site] = {}
        for site in self._program.by_site:
            if site.call == call and site.line and site.opcode != STORE:
                span = self._program.source.syntax(site.line.file).span_of(site.line.number)
                last[site.line.file, span.start, site.output] = site
        return dict.fromkeys(last.values())
