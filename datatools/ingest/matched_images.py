"""Cache which embedded images match their files, so that converting a directory again decodes only
the pairs that have changed."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from datatools.io.files import hash_bytes
from datatools.runtime.cache import open_cache


@dataclass(frozen=True)
class ImageMatchCache:
    """A set of (embedded digest, file digest) pairs, which each worker loads once."""

    root: str
    started_ns: int  # invalidates the workers' in-memory copy for each ingestion

    def __contains__(self, pair: tuple[str, str]) -> bool:
        return "".join(pair) in _load_pairs(self)

    def save_pairs(self, pairs: Iterable[tuple[str, str]]) -> None:
        if text := " ".join(map("".join, pairs)):
            with open_cache() as cache:
                cache.put([(self._key, text.encode())])

    @property
    def _key(self) -> str:
        return f"matched {hash_bytes(ascii(self.root).encode())}"


@lru_cache(maxsize=1)
def _load_pairs(match_cache: ImageMatchCache) -> frozenset[str]:
    with open_cache() as cache:
        return frozenset((cache.get(match_cache._key) or b"").decode().split())
