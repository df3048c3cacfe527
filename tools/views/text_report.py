"""A report for the terminal, or for a plain text file."""

from rich.console import Console
from rich.text import Text

from lanebench.tools.views import terminal
from lanebench.tools.views.fairness import CAUTION, PASS
from lanebench.tools.views.labels import one_line
from lanebench.tools.views.report import Report, pinning
from lanebench.tools.views.terminal import say

_STYLES = {PASS: "", CAUTION: "yellow"}


def show(out: Console, report: Report) -> None:
    say(out, report.title, "bold")
    for name, value in report.facts:
        say(out, f"{name}: {value}", "dim")
    out.print()
    for sections in report.layers.values():
        for section in sections:
            terminal.show_section(out, section)
    if report.failures:
        say(out, "Not measured", "bold")
        terminal.show_failures(out, report.failures)
    if report.findings or report.recommendations:
        say(out, "Findings", "bold")
        for finding in report.findings:
            say(out, finding.text, marker="- ")
        for advice in report.recommendations:
            say(out, advice.sentence, marker="- ")
            say(out, pinning(advice), indent="    ")
        out.print()
    say(out, "Fairness", "bold")
    for check in report.checks:
        style = _STYLES.get(check.outcome, "dim")
        say(out, f"{check.name}. {check.detail}", style, marker=f"{check.outcome:<9}")
    if report.warnings:
        out.print()
        terminal.show_warnings(out, report.warnings)
    if report.command:
        say(out, "\nReproduce", "bold")
        out.print(Text(_continued(one_line(report.command))), soft_wrap=True)


def _continued(command: str) -> str:
    """Broken before flags, where a shell allows it, so that it can still be pasted."""
    lines, flag = [""], ""
    for word in command.split(" --"):
        flag = f"{flag} --{word}" if flag or lines[0] else word
        if flag.count("'") % 2 == 0:
            if lines[-1] and len(lines[-1] + flag) > terminal.WIDTH - len(" \\"):
                lines.append(" ")
            lines[-1], flag = lines[-1] + flag, ""
    return " \\\n".join(lines) + flag
