"""Reads a report back, as `explain` does after it has split the text."""

from envdoctor.stored import ReadInput, last_report, split_reports


def find_report(text: str) -> ReadInput | None:
    """The last report in the text, which may be a whole issue that quotes it. None if there is none of ours."""
    reports = split_reports(text).reports
    return last_report(reports) if reports else None
