"""Cache the result of `convert`, to return it at once if neither source nor dataset has changed.

An entry in the user's cache holds a digest of every file's size and timestamps, and the result of
converting again. If staleness might go undetected, no entry is saved and the files are read.
"""

import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from datatools.core.errors import DatatoolsError
from datatools.ingest.options import IngestOptions
from datatools.ingest.pipeline import Ingestion
from datatools.io.file_index import build_file_index
from datatools.io.files import hash_bytes
from datatools.merge.results import ConvertResult
from datatools.runtime.cache import open_cache
from datatools.store.manifest import is_dataset
from datatools.store.transaction import write_lock

_MIN_FILE_COUNT = 100  # with fewer files, reading them is just as fast
# Two writes within one tick may get the same timestamp. FAT has a resolution of two seconds.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


class _Fingerprint(msgspec.Struct):
    files: list[str]
    digest: str
    stable_from_ns: int  # any write from this time on changes the digest


class _CacheEntry(msgspec.Struct):
    root: str
    digests: tuple[str, str]
    result: ConvertResult


class ResultCache:
    def __init__(self, source: Path, output_directory: Path, options: IngestOptions) -> None:
        self.started_ns = time.time_ns()
        self.source, self.output_directory, self.enabled = (source.resolve(), output_directory, not options.restore)
        installed_ns = os.stat(__file__).st_mtime_ns  # another release may give another result
        arguments = ascii((installed_ns, self.source, output_directory.resolve(), options))
        self.key = f"receipt {hash_bytes(arguments.encode())}"

    def load_result(self) -> ConvertResult | None:
        if not (self.enabled and is_dataset(self.output_directory)):
            return None
        with open_cache() as cache:
            text = cache.get(self.key)
        with suppress(msgspec.DecodeError, DatatoolsError, OSError):
            entry = msgspec.msgpack.decode(text or b"", type=_CacheEntry, dec_hook=lambda _, s: Path(s))
            with write_lock(self.output_directory.resolve()):
                if entry.digests == (
                    _compute_fingerprint(Path(entry.root)).digest,
                    _compute_fingerprint(self.output_directory).digest,
                ):
                    return replace(entry.result, out=self.output_directory)
        return None

    def save_result(self, ingestion: Ingestion, is_unpacked: bool, repeat_result: ConvertResult) -> None:
        """Call under the write lock. Errors are not cached, because they can be transient."""
        failed = any(finding.severity == "error" for finding in repeat_result.findings)
        if failed or not self.enabled or len(ingestion.tree.files) < _MIN_FILE_COUNT:
            return
        root = self.source if is_unpacked else ingestion.tree.root
        read_files = {file for result in ingestion.results for file in (result.file, *result.related)}
        read_files.update(ingestion.source.support_files, ingestion.tree.files)
        with suppress(DatatoolsError, OSError, UnicodeError):
            source, dataset = (_compute_fingerprint(root), _compute_fingerprint(self.output_directory))
            if source.stable_from_ns > self.started_ns or not (is_unpacked or read_files == set(source.files)):
                return
            if (wait_ns := dataset.stable_from_ns - time.time_ns()) <= _TICK_NS:
                time.sleep(max(wait_ns, 0) / 1e9)
                entry = _CacheEntry(str(root), (source.digest, dataset.digest), repeat_result)
                with open_cache() as cache:
                    cache.put([(self.key, msgspec.msgpack.encode(entry, enc_hook=str))])


def _compute_fingerprint(path: Path) -> _Fingerprint:
    """Hash the `stat` results of a directory's files, or of an archive."""
    files = list(build_file_index(path).files) if path.is_dir() else [""]
    base = f"{path}{os.sep}" if path.is_dir() else str(path)
    file_stats = [
        (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino % 2**63)
        for status in (os.stat(base + file) for file in files)
    ]
    newest_ns = max((max(mtime, ctime) for mtime, ctime, *_ in file_stats), default=0)
    tick = _TICK_NS if newest_ns % 10**7 else _COARSE_TICK_NS
    return _Fingerprint(files, hash_bytes(msgspec.msgpack.encode((files, file_stats))), newest_ns + tick)
