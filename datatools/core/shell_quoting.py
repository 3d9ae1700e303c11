"""Shell quoting for user input in the commands that messages suggest."""

import os
import re
import shlex

_WINDOWS_SAFE_PATTERN = re.compile(r"[\w+=:./\\-]+")


def quote_argument(argument: object, *, windows: bool = os.name == "nt") -> str:
    """Quote `argument` for a POSIX shell or for cmd.exe, which accepts only double quotes."""
    text = str(argument)
    if not windows:
        return shlex.quote(text)
    if _WINDOWS_SAFE_PATTERN.fullmatch(text):
        return text
    # Backslashes escape a following quote. cmd.exe expands %NAME% even inside quotes, so each % is
    # put outside them and escaped with ^.
    parts = (re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", part) for part in text.split("%"))
    return "^%".join(f'"{part}"' if part or not text else "" for part in parts)
