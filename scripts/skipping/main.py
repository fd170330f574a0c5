"""Lists the skipped tests in JUnit reports of ctest and pytest.

Where the variable CI is set, it fails unless the reason of each starts with "needs hardware: ". A test
that is disabled, or expected to fail, counts as skipped.
"""

import argparse
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

HARDWARE = "needs hardware: "
GTEST_SKIP = re.compile(r"^\S+:\d+: Skipped\n(.*)", re.MULTILINE)
GTEST_DISABLED = re.compile(r"YOU HAVE \d+ DISABLED TESTS?")
CUT_SHORT = "exceeds the threshold"


def ctest_reasons(case: ElementTree.Element) -> list[str]:
    """One of ctest's entries may be a whole program, which passes though some of its own tests skip."""
    printed = case.findtext("system-out", "")
    reasons = GTEST_SKIP.findall(printed) + GTEST_DISABLED.findall(printed)
    if case.get("status") in ("notrun", "disabled"):
        return reasons or [printed.strip().rpartition("\n")[2]]
    return reasons + ["ctest cut its output short, which may hide a skip"] * (CUT_SHORT in printed)


def skips(report: Path) -> Iterator[tuple[str, str]]:
    """Each test's name, with a reason."""
    for case in ElementTree.parse(report).iter("testcase"):
        if "status" in case.attrib:
            reasons = ctest_reasons(case)
        else:
            reasons = [skipped.get("message", "") for skipped in case.iter("skipped")]
        for reason in reasons:
            yield case.attrib["name"], reason or "no reason is given"


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/skips", description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path)
    names = defaultdict(list)
    for report in parser.parse_args().reports:
        try:
            for name, reason in skips(report):
                names[reason].append(name)
        except (OSError, ElementTree.ParseError) as error:
            parser.error(f"cannot read {report}: {error}")

    refused = {reason for reason in names if os.environ.get("CI") and not reason.startswith(HARDWARE)}
    for reason, tests in names.items():
        others = f" and {len(tests) - 1} more" if len(tests) > 1 else ""
        print(f"{'REFUSED' if reason in refused else 'skipped'} {tests[0]}{others}: {reason}")
    if refused:
        print(f'In CI a test may skip only for a reason that starts with "{HARDWARE}".')
    return int(bool(refused))


if __name__ == "__main__":
    sys.exit(main())
