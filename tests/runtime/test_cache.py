import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from datatools.runtime import cache


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DATATOOLS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def collect_misses(*words):
    """Map `words` through the cache, and return the cache misses."""
    misses = []

    def encode_word(word):
        misses.append(word)
        return word.encode()

    with cache.open_cache() as store:
        assert list(store.map(encode_word, words, words, "")) == [word.encode() for word in words]
    return sorted(misses)


def test_only_new_keys_are_computed_and_empty_results_are_not_cached():
    assert collect_misses("a", "b", "") == ["", "a", "b"]
    assert collect_misses("c", "b", "", "a") == ["", "c"]


def test_uncreatable_cache_directory_is_tolerated(cache_directory):
    cache_directory.write_bytes(b"")
    assert collect_misses("a") == collect_misses("a") == ["a"]


def test_corrupt_cache_is_replaced(cache_directory):
    collect_misses("a")
    next(cache_directory.iterdir()).write_bytes(b"garbage" * 1000)
    assert [collect_misses("a"), collect_misses("a"), collect_misses("a")] == [["a"], ["a"], []]


def test_locked_cache_is_tolerated(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "_LOCK_TIMEOUT_SECONDS", 0.01)
    collect_misses("a")
    with closing(sqlite3.connect(next(cache_directory.iterdir()))) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        assert collect_misses("a") == ["a"]
    assert collect_misses("a") == []


def test_concurrent_runs_use_one_cache():
    words = [str(number) for number in range(600)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: collect_misses(*words), range(4)))
    assert collect_misses(*words) == []


@pytest.mark.slow
def test_full_cache_evicts_the_oldest_entries(monkeypatch):
    monkeypatch.setattr(cache, "_MAX_CACHE_BYTES", 600_000)
    words = [f"{number:100}" for number in range(5000)]
    collect_misses(*words)
    assert collect_misses(words[0], words[-1]) == [words[0]]
