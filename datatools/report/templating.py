"""Render the templates in `templates/`. Every value that is not `Markup` is escaped."""

import re
from functools import cache
from pathlib import Path

import jinja2

from datatools.core.errors import FileError
from datatools.core.text import pluralize
from datatools.io.files import StrPath, write_atomically
from datatools.report import charts

# The directory part of an absolute path, or of a relative path that starts with "..".
_DIRECTORY_PATTERN = re.compile(r"(?<![^\s'\"`(])(?:[A-Za-z]:|\.\.|[/\\])?[/\\](?! )(?:(?![,:.] )[^\n])*[/\\]")


def _redact_directories(value: object) -> object:
    """Hide local paths, which label files often contain, because reports are shared."""
    is_text = type(value) is str and not value.startswith("data:")
    return _DIRECTORY_PATTERN.sub("…/", str(value)) if is_text or isinstance(value, Path) else value


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=_redact_directories,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(charts=charts, count=pluralize)
    environment.filters["number"] = "{:,}".format
    return environment


def write_page(path: StrPath, template: str, **context: object) -> Path:
    """Stream the rendered `template` to `path` atomically, and return the absolute path."""
    chunks = _create_environment().get_template(template).generate(context)
    target = Path(path).resolve()
    try:
        # A file name need not be valid Unicode.
        write_atomically(target, (chunk.encode(errors="backslashreplace") for chunk in chunks))
    except OSError as error:
        reason = f"cannot be written ({error.strerror}). Choose another path for the page."
        raise FileError(path, reason) from error
    return target
