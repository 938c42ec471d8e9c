"""`report.html`: one self-contained page for a run or a comparison."""

from multiagentrl.report.page import write_report

__all__ = ["write_report"]
