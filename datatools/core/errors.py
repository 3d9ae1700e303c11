"""The exceptions that a command raises when it cannot continue."""


class DatatoolsError(Exception):
    """A command cannot continue. The message names the cause and the remedy."""


class UsageError(DatatoolsError):
    """The arguments of the call are invalid."""


class FileError(DatatoolsError):
    """One file is unusable. A command over many files reports `reason` and continues."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(str(path), reason)
        self.reason = reason

    def __str__(self) -> str:
        return ": ".join(self.args)


class ImageError(DatatoolsError):
    """Image data is unusable. The caller prefixes `reason` with the file name."""

    def __init__(self, reason: str = "is corrupt or truncated. Copy it again from the camera or a backup.") -> None:
        super().__init__(reason)
        self.reason = reason


def build_missing_extra_error(extra: str, purpose: str) -> DatatoolsError:
    return DatatoolsError(
        f"{purpose} needs the '{extra}' extra. In your clone of datatools, run: pip install \".[{extra}]\""
    )
