"""Fuzz one reader: python tests/fuzz/fuzz.py TARGET DIRECTORY [SECONDS]. Needs atheris.

DIRECTORY holds the corpus, and under crashes/ one input and traceback per line that raised.
"""

import random
import re
import sys
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["datatools", "zipfile", "tarfile", "py7zr"]):
    import fuzz_targets


def mutate_input(data, max_bytes, seed):
    if seed % 2:
        return atheris.Mutate(data, max_bytes)
    return fuzz_targets.mutate_tokens(data, random.Random(seed))[:max_bytes]


def main(target, directory, seconds="600"):
    directory = Path(directory).resolve()
    for name in ("corpus", "crashes"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    is_archive = target == "archives"
    if not is_archive:
        with atheris.instrument_imports(include=["datatools"]):  # lazily imported modules
            fuzz_targets.read_and_export(target, fuzz_targets.SOURCES[target][1], directory / "scratch")
    seeds = fuzz_targets.build_archive_seeds() if is_archive else [fuzz_targets.SOURCES[target][1]]
    for number, seed in enumerate(seeds):
        (directory / "corpus" / f"seed{number}").write_bytes(seed)
    words = {*fuzz_targets.EDGE_CASE_TOKENS, *re.findall(rb"\w{2,30}", b" ".join(seeds))}
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in sorted(words))
    (directory / "words").write_text("".join(f'"{word}"\n' for word in escaped), "ascii")

    def run_target(data):
        try:
            if is_archive:
                fuzz_targets.unpack_archive(data, directory / "scratch")
            else:
                fuzz_targets.read_and_export(target, data, directory / "scratch")
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            name = f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            (directory / "crashes" / name).write_bytes(data)
            (directory / "crashes" / f"{name}.txt").write_text(traceback.format_exc(), "utf-8")

    options = [f"-max_total_time={seconds}", f"-dict={directory}/words", "-max_len=4096"]
    options += [f"-artifact_prefix={directory}/crashes/", "-timeout=120", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(directory / "corpus"), *options], run_target, custom_mutator=mutate_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
