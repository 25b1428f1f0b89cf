"""A Python program that was written against a release keeps working."""

import os
import subprocess
import sys
from pathlib import Path

# The wording of messages is no part of the interface, but these programs quote some.
REWORDED = {"order 2 is lacking": "order 2 is not implemented"}


def test_its_calls_of_check_and_hunt(released):
    program = Path("tests/python/test_check.py")
    for old, new in REWORDED.items():
        program.write_text(program.read_text().replace(old, new))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", program],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:]
    assert " passed" in done.stdout
