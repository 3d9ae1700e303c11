"""Generate commands.md from the CLI help: python docs/generate_commands.py"""

from pathlib import Path

from typer.testing import CliRunner

from datatools.cli.app import app

PAGE_PATH = Path(__file__).with_name("commands.md")
INTRODUCTION = """# Command reference

Generated from the help by `python docs/generate_commands.py`.

Commands report findings as `note` (repaired, or informational), `warning` (suspicious, or skipped
for an ordinary reason) or `error` (broken). The exit status is 0, or 1 after an error, or 2 for a
usage error. `--json` prints one object with the fields of the [Python result](python.md); each of
its `findings` has `kind`, `severity`, `files` and `message`. Progress goes to stderr.
"""


def list_command_names() -> list[str]:
    return [command.callback.__name__ for command in app.registered_commands]


def render_reference() -> str:
    sections = [INTRODUCTION]
    for name in list_command_names():
        result = CliRunner().invoke(app, [name, "--help"], prog_name="datatools", terminal_width=100)
        sections.append(f"## {name}\n\n```text\n{result.output}```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE_PATH.write_bytes(render_reference().encode())
