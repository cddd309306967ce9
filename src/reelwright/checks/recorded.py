"""What is wrong with data for a forecaster, to which labels mean nothing."""

from collections.abc import Sequence

from reelwright.checks.findings import reading_findings
from reelwright.checks.leaks import leak_findings
from reelwright.checks.survey import Survey
from reelwright.core.errors import Problem
from reelwright.packs.recordings import Packed, Recording, Recordings

RATES_ALIKE = 1.25


def survey_of(data: Recordings, val: Recordings | None) -> Survey | None:
    return None if data.pack is None else Survey(data.pack, val.pack if val else None)


def recording_findings(data: Recordings, val: Recordings | None, survey: Survey | None) -> list[Problem]:
    parts = [data, val] if val else [data]
    found = [
        problem for part in parts for problem in (*part.skipped, *(reading_findings(part.pack) if part.pack else ()))
    ]
    found += leak_findings(survey) if survey else ()
    trained = {item.digest: item for item in data.of_split(None, "train") if not isinstance(item, Packed)}
    for item in [*data.of_split("val", "test"), *(val.items if val else ())]:
        if twin := trained.get(item.digest):
            message = f"{item.name} is held out, and is the same as {twin.name}"
            found.append(Problem(item.name, "leak", message, "Remove one; until then the score flatters.", "warning"))
    return list(dict.fromkeys(found))


def rate_findings(items: Sequence[Recording]) -> list[Problem]:
    """For frames that are taken by number."""
    timed = sorted((item for item in items if item.fps), key=lambda item: item.fps or 0)
    if not timed or (timed[-1].fps or 0) <= RATES_ALIKE * (timed[0].fps or 0):
        return []
    slow, fast = timed[0], timed[-1]
    message = (
        f"has {fast.fps:.4g} frames a second and {slow.name} has {slow.fps:.4g}, so a frame is not one length of time"
    )
    return [
        Problem(
            fast.name,
            "mixed-rates",
            message,
            "Nothing: train takes them all at one rate, unless you give --stride.",
            "warning",
        )
    ]
