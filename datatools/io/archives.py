"""Extract .zip, .7z and .tar archives: regular files only, with path and size validation."""

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

from datatools.core.errors import FileError
from datatools.core.findings import Finding

MAX_UNPACKED_BYTES = 200 << 30
MAX_MEMBERS = 2_000_000

ARCHIVE_SUFFIXES = (".zip", ".7z", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_UTF8_NAME_FLAG = 0x800
_CORRUPT_REASON = "is corrupt, truncated or not an archive. Download or copy it again."
_UNSUPPORTED_REASON = "needs a password or an unsupported codec. Extract it yourself and pass the directory."


_Extractor = Callable[[Path, Path], list[Finding] | None]


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()


def extract_archive(path: Path, target: Path) -> list[Finding]:
    """Validate the member list, then extract into `target`. Links and devices are skipped."""
    target.mkdir(parents=True, exist_ok=True)
    extractors: dict[str, _Extractor] = {".zip": _extract_zip, ".7z": _extract_7z}
    try:
        return extractors.get(path.suffix.lower(), _extract_tar)(path, target) or []
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise _build_duplicate_error(path) from error
    except OSError as error:
        if error.errno not in (None, 22):  # gzip and bz2 set none; a bad offset gives EINVAL
            raise
        raise FileError(path, _CORRUPT_REASON) from error
    except RuntimeError as error:
        raise FileError(path, _UNSUPPORTED_REASON) from error
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError) as error:
        raise FileError(path, _CORRUPT_REASON) from error


def _build_duplicate_error(path: Path) -> FileError:
    return FileError(path, "has two entries with the same name. Extract it yourself and pass the directory.")


def _validate_members(path: Path, target: Path, members: Iterable[tuple[str, int]]) -> None:
    """Raise at the first violation, so that a huge member list is not read in full."""
    free_bytes = shutil.disk_usage(target).free
    total_bytes = 0
    for member_count, (name, size) in enumerate(members, 1):
        parts = name.replace("\\", "/").split("/")
        if ".." in parts or not parts[0] or ":" in (name if os.name == "nt" else name[1:2]):
            reason = f"contains {name[:200]!r}, a path outside its directory. Do not use it."
            raise FileError(path, reason)
        total_bytes += size
        if total_bytes > MAX_UNPACKED_BYTES or member_count > MAX_MEMBERS:
            limits = f"{MAX_UNPACKED_BYTES >> 30} GB or {MAX_MEMBERS:,} files"
            reason = f"unpacks to over {limits}. If trusted, extract it and pass the directory."
            raise FileError(path, reason)
        if total_bytes > free_bytes:
            reason = f"unpacks to more than the {free_bytes >> 20:,} MB free at {target}. Free up space."
            raise FileError(path, reason)


def _prepare_output_path(target: Path, name: str) -> Path:
    output_path = target / name.replace("\\", "/")  # some Windows tools write backslashes
    output_path.parent.mkdir(parents=True, exist_ok=True)
    return output_path


def _extract_zip(path: Path, target: Path) -> list[Finding]:
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if not member.filename.endswith(("/", "\\")) and not stat.S_ISLNK(member.external_attr >> 16)
        ]
        undecoded = [member.filename for member in members if not _decode_utf8_name(member)]
        _validate_members(path, target, ((member.filename, member.file_size) for member in members))
        for member in members:
            with archive.open(member) as data, _prepare_output_path(target, member.filename).open("xb") as file:
                shutil.copyfileobj(data, file)
    message = (
        "the archive does not declare the encoding of these names, so they may be garbled. If they"
        " are, extract it on the system that created it and pass the directory."
    )
    return [Finding("garbled-names", "warning", tuple(undecoded), message)] if undecoded else []


def _decode_utf8_name(member: zipfile.ZipInfo) -> bool:
    """Re-decode the name as UTF-8, which macOS writes unflagged. Return False if it stays CP437."""
    try:
        if not member.flag_bits & _UTF8_NAME_FLAG:
            member.filename = member.filename.encode("cp437").decode()
    except UnicodeError:
        return False
    return True


def _extract_tar(path: Path, target: Path) -> None:
    with tarfile.open(path, encoding="utf-8") as archive:
        _validate_members(path, target, ((member.name, member.size) for member in archive))
        for member in archive:
            # tar stores a file's second name as a hard link, which is read from the archive.
            if member.isfile() or member.islnk():
                try:
                    data = archive.extractfile(member)
                except KeyError as error:
                    raise FileError(path, _CORRUPT_REASON) from error
                if data:
                    with _prepare_output_path(target, member.name).open("xb") as file:
                        shutil.copyfileobj(data, file)


def _extract_7z(path: Path, target: Path) -> None:
    import py7zr

    try:
        with path.open("rb") as stream, py7zr.SevenZipFile(stream) as archive:
            members = [member for member in archive.list() if member.is_file]
            _validate_members(path, target, ((member.filename, member.uncompressed) for member in members))
            names = {member.filename for member in members}
            if len(names) < len(members):
                raise _build_duplicate_error(path)
            archive.extract(target, names)
        for name in names:
            (target / name).chmod(0o644)  # py7zr applies the archive's own permissions
    except (py7zr.PasswordRequired, py7zr.UnsupportedCompressionMethodError) as error:
        raise FileError(path, _UNSUPPORTED_REASON) from error
    except py7zr.exceptions.ArchiveError as error:
        raise FileError(path, _CORRUPT_REASON) from error
