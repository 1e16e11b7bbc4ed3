"""The report as JUnit XML: a test case for each checkpoint, and one for the run."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..report import Checkpoint, Report, rows_of
from . import sections
from .page import Page, printable
from .patch import shown_lines
from .text import PLAIN_WIDTH, write_checkpoint, write_report

_SUITE = "compare-accuracy"
_TAGS = {
    "pass": None,
    "fail": "failure",
    "mismatch": "failure",
    "missing": "error",
    "unreadable": "error",
    "error": "error",
    None: "skipped",
}


def render(report: Report) -> bytes:
    root = Element("testsuites", name=_SUITE)
    suite = SubElement(root, "testsuite", name=_SUITE)
    columns = sections.columns(report)
    for place, checkpoint in enumerate(rows_of(report)):
        figures = ", ".join(f"{column.heading} {column.cells[place]}" for column in columns)
        page = Page(PLAIN_WIDTH)
        write_checkpoint(page, checkpoint, report, verbose=True)
        status = checkpoint.status if report.verdict else None
        is_output = place >= len(report.checkpoints)
        if is_output and report.verdict == "pass" and not checkpoint.passed:
            status = None  # It does not count toward the verdict, and a notice says why.
        message = _message(checkpoint) or figures
        group = "outputs" if is_output else "checkpoints"
        _add_case(suite, group, checkpoint.name, status, message, page.text() + figures)

    text = write_report(Page(PLAIN_WIDTH), report, verbose=False).text()
    if report.patch:
        text += "\n" + "".join(f"{line}\n" for line in shown_lines(report.patch))
    _add_case(suite, "run", "verdict", report.verdict, sections.headline(report), text)

    for element in (root, suite):
        element.set("tests", str(len(suite)))
        element.set("failures", str(len(suite.findall("*/failure"))))
        element.set("errors", str(len(suite.findall("*/error"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _message(checkpoint: Checkpoint) -> str:
    return " ".join(filter(None, (checkpoint.message, *(f.text for f in checkpoint.findings))))


def _add_case(
    suite: Element, group: str, name: str, status: str | None, message: str, text: str
) -> None:
    case = SubElement(suite, "testcase", classname=f"{_SUITE}.{group}", name=printable(name))
    case.set("time", "0")
    if (tag := _TAGS[status]) in ("failure", "error"):
        SubElement(case, str(tag), type=str(status), message=printable(message)).text = text
    elif tag:
        SubElement(case, tag)
    else:
        SubElement(case, "system-out").text = text
