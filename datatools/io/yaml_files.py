"""Safe YAML loading, with limits on size and depth."""

from typing import Any

import yaml

from datatools.core.errors import FileError
from datatools.io.files import MAX_NESTING_DEPTH, StrPath, read_text

MAX_YAML_BYTES = 1 << 20
MAX_YAML_NODES = 100_000  # with aliases expanded


def read_yaml(path: StrPath, *, as_text: bool = False) -> Any:
    """With `as_text`, every scalar stays a string, so that a class can be named `no` or `010`."""
    return parse_yaml(read_text(path, MAX_YAML_BYTES), path, as_text=as_text)


def parse_yaml(text: str, path: StrPath, *, as_text: bool = False) -> Any:
    try:
        _check_yaml_size(path, text)
        return yaml.load(text, yaml.BaseLoader if as_text else yaml.SafeLoader)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # PyYAML raises built-in exceptions for scalars such as 2024-13-45 or `!!bool x`.
        reason = f"is not valid YAML ({' '.join(str(error).split())}). Correct it."
        raise FileError(path, reason) from error


def _check_yaml_size(path: StrPath, text: str) -> None:
    node_count = 0
    stack: list[tuple[str | None, int]] = []
    anchor_sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append((event.anchor, node_count))
            anchor_sizes[event.anchor] = MAX_YAML_NODES  # a recursive alias expands without limit
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = stack.pop()
            anchor_sizes[anchor] = node_count - start
        node_count += anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if node_count > MAX_YAML_NODES or len(stack) > MAX_NESTING_DEPTH:
            limits = f"{MAX_YAML_NODES:,} values or {MAX_NESTING_DEPTH} levels"
            raise FileError(path, f"is over the limit of {limits} for YAML. Simplify it.")


def dump_yaml(value: object) -> bytes:
    return yaml.safe_dump(value, allow_unicode=True, sort_keys=False).encode()
