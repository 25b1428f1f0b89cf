"""Reads the manual and runs its examples. As a script, it rewrites docs/cli.md."""

import os
import re
import subprocess
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"(?ms)^```(\w*)(?: file=(\S+))?\n(.*?)^```$")


def page(name):
    return (ROOT / "docs" / name).read_text()


def prose_of(path):
    return BLOCK.sub("", path.read_text())


def blocks_of(path, language):
    return [text for kind, _, text in BLOCK.findall(path.read_text()) if kind == language]


def listed_in(name, heading):
    """The code words in the first column of a section's tables."""
    section = re.split(r"\n## ", page(name).split(f"# {heading}\n")[1])[0]
    cells = re.findall(r"(?m)^\| (\[?`[^|]*)\|", section)
    return {word for cell in cells for word in re.findall(r"`([\w.-]+)", cell)}


def without_numbers(line):
    """The last digits of a result depend on the processor, and on the frameworks' versions."""
    return re.sub(r"-?\d[\d.,]*(e[-+]\d+)?", "0", line.strip())


def run_examples(path, environment):
    """Saves the page's files in the current folder, and runs its console blocks there."""
    for language, file, text in BLOCK.findall(path.read_text()):
        if file:
            Path(file).write_text(text)
        for example in re.split(r"(?m)^\$ ", text)[1:] if language == "console" else ():
            command, *shown = example.splitlines()
            done = subprocess.run(
                f"{command} 2>&1", shell=True, env=environment, stdout=subprocess.PIPE, text=True
            )
            assert shown or done.returncode == 0, done.stdout
            rest = iter(map(without_numbers, done.stdout.splitlines()))
            for line in shown:
                is_printed = line.strip() == "..." or any(without_numbers(line) in x for x in rest)
                assert is_printed, f"{command} did not print\n{line}\nbut\n{done.stdout}"


def command_line_page(program):
    def help_of(*words):
        return subprocess.check_output([program, *words, "--help"], text=True)

    text = textwrap.dedent("""\
        # Command-line reference

        This is what `--help` prints. [Gating CI](ci.md) explains the reports and the exit codes.
        """)
    general = help_of()
    text += f"\n```text\n{general}```\n"
    for name in re.findall(r"(?m)^  opcheck (\w+)", general):
        lines = help_of(name).split("\nExit codes")[0].splitlines()
        text += f"\n## {name}\n\n```text\n" + "\n".join(x.rstrip() for x in lines) + "\n```\n"
    return text


if __name__ == "__main__":
    build = Path(os.environ.get("OPCHECK_BUILD", ROOT / "build"))
    (ROOT / "docs/cli.md").write_text(command_line_page(build / "bin/opcheck"))
