"""Text formatting for messages."""


def pluralize(number: int, noun: str) -> str:
    """Format a number with its noun: '1 photo', '1,535 boxes'."""
    ending = "" if number == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,} {noun}{ending}"
