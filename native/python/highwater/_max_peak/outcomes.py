"""Puts the result of a check into the report of a test."""

import pytest

# This is how pytest words the failure of a test that passes although it is strictly expected to fail.
STRICT_XPASS_PREFIX = "[XPASS(strict)] "


def has_run_cleanly(report: pytest.TestReport) -> bool:
    """A test that failed or skipped by itself keeps that outcome, since its peak is not that of the whole test."""
    return report.passed or why_expected_to_fail(report) is not None


def why_expected_to_fail(report: pytest.TestReport) -> str | None:
    """The reason in the `xfail` marker of a test whose own code has passed."""
    if report.passed:
        return getattr(report, "wasxfail", None)
    if isinstance(report.longrepr, str) and report.longrepr.startswith(STRICT_XPASS_PREFIX):
        return report.longrepr.removeprefix(STRICT_XPASS_PREFIX)
    return None


def fail_over_limit(report: pytest.TestReport, breach: str) -> None:
    reason = why_expected_to_fail(report)
    report.longrepr = breach
    if reason is None:
        report.outcome = "failed"
    else:
        report.outcome = "skipped"
        report.wasxfail = reason


def fail_unchecked(report: pytest.TestReport, error: Exception) -> None:
    """A check that cannot be made never passes, and is not the failure that an `xfail` marker expects."""
    report.outcome = "failed"
    report.longrepr = f"The peak cannot be checked. {as_sentence(str(error))}"
    vars(report).pop("wasxfail", None)


def as_sentence(message: str) -> str:
    return message[:1].upper() + message[1:].removesuffix(".") + "."
