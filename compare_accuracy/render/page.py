"""Lines of styled text, wrapped and aligned to a width. Users' text is never markup here."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

# A command, or a flag with its value, stays on one line, so that it can be pasted.
_WORD = re.compile(
    r"(\s*)((?:git apply|patch --binary) .*|--[\w-]+ (?:'.*?'(?!\"|\w)|\S+=\S+|\d+)\S*|\S+)"
)
# Chinese and Japanese have no spaces, so a line may end after any character but an opening mark.
_UNSPACED = re.compile(
    r"(?<=[\u2e80-\u9fff\uff01-\uff60])(?<![\u300a\u300c\uff08])(?![\u3001\u3002\uff01-\uff1f])"
)
# CI systems obey ##vso[...] and its kin anywhere in a line, and ::error:: at its start.
_CI_COMMAND = re.compile(r"#(?=#\w*\[)|(?<!\S):(?=:[A-Za-z][\w-]*(?:::| ))")


class Span(NamedTuple):
    text: str
    style: str = ""


Spans: TypeAlias = list[Span]


def printable(text: str, encoding: str = "utf-8") -> str:
    """With escapes for control characters, and for what the encoding lacks."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() or c == "\u3000" else ascii(c)[1:-1] for c in text)
    return text if text.isascii() else text.encode(encoding, "backslashreplace").decode(encoding)


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def column_widths(rows: Sequence[Sequence[Span]]) -> list[int]:
    return [max(width_of(cell.text) for cell in column) for column in zip(*rows, strict=True)]


def aligned(row: Sequence[Span], widths: Sequence[int], left: int, gap: int = 2) -> Spans:
    """The first `left` cells are flush left, the others flush right."""
    line: Spans = []
    for place, (cell, width) in enumerate(zip(row, widths, strict=True)):
        fill, before = " " * (width - width_of(cell.text)), " " * gap if place else ""
        text = before + (cell.text + fill if place < left else fill + cell.text)
        line.append(Span(text, cell.style))
    return line


def _words(text: str) -> Iterator[tuple[str, str]]:
    """The pieces between which a line may end, each after the space that precedes it."""
    for space, word in _WORD.findall(text):
        first, *rest = [word] if word.isascii() or word.startswith("--") else _UNSPACED.split(word)
        yield space, first
        yield from (("", piece) for piece in rest if piece)


class Page:
    def __init__(self, width: int, encoding: str = "utf-8") -> None:
        self.width, self._encoding = width, encoding
        self.lines: list[Spans] = []

    def span(self, text: str, style: str = "") -> Span:
        text = printable(text, self._encoding)
        if "##" in text or "::" in text:
            text = _CI_COMMAND.sub(lambda match: f"\\x{ord(match[0]):x}", text)
        return Span(text, style)

    def add(self, *spans: Span) -> None:
        self.lines.append(list(spans))

    def gap(self) -> None:
        if self.lines and self.lines[-1]:
            self.add()

    def say(self, text: str, *, label: str = "", style: str = "", indent: int = 0) -> None:
        """Wrap between words; a long word overflows. `style` is the label's, if there is one."""
        head = self.span(" " * indent + label, style)
        used, current = width_of(head.text), ""
        for space, word in _words(self.span(text).text):
            if current and used + width_of(current + space + word) > self.width:
                self.add(head, Span(current, "" if label else style))
                head = Span(" " * (indent + 2 if label else indent))
                used, current = len(head.text), word
            else:
                current += space + word
        self.add(head, Span(current, "" if label else style))

    def table(self, rows: Sequence[Sequence[str]], left: int, indent: int) -> None:
        """With a dim heading."""
        cells = [[self.span(c, "" if i else "dim") for c in row] for i, row in enumerate(rows)]
        widths = column_widths(cells)
        is_too_wide = indent + sum(widths) + 2 * (len(widths) - 1) > self.width
        if is_too_wide and left == 1:
            widths[0] = 0
        for row in cells:
            if not widths[0] and row[0].text:
                self.add(Span(" " * indent), row[0])
                row[0] = Span("")
            self.add(Span(" " * indent), *aligned(row, widths, left))

    def text(self) -> str:
        return "".join("".join(s.text for s in line).rstrip() + "\n" for line in self.lines)
