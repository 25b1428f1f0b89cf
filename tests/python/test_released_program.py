"""A Python program that was written against a release keeps working."""

import os
import subprocess
import sys


def test_its_calls_of_check_and_hunt(released):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "tests/python/test_check.py"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:]
    assert " passed" in done.stdout
