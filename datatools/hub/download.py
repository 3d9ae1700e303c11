"""Download one commit of a dataset repository through huggingface-hub's cache, and extract it."""

import filecmp
import os
import posixpath
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from huggingface_hub import HfApi, get_session, hf_hub_url
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, filter_repo_objects, hf_raise_for_status

from datatools.core.dataset import UNSPLIT
from datatools.core.errors import DatatoolsError
from datatools.core.findings import Finding
from datatools.formats.splits import parse_split_name
from datatools.hub.errors import TIMEOUT_SECONDS, translate_hub_errors
from datatools.io import archives
from datatools.io.file_index import build_file_index, get_base_name

# Code, pickles, weights and video are never read, so they are not downloaded.
_IGNORE_PATTERNS = [
    f"*.{suffix}" for suffix in ["py", "ipynb", "sh", "cache", "npy", "pkl", "pt", "pth", "bin", "onnx", "mp4"]
]
_LARGE_FILE_BYTES = 16 << 20


def download_snapshot(repo_id: str, revision: str | None) -> tuple[str, Path]:
    """Return the commit hash and its snapshot directory in the cache."""
    api = HfApi()
    with translate_hub_errors(repo_id):
        # Resolve the revision here: on failure, snapshot_download would return a stale snapshot.
        commit = api.dataset_info(repo_id, revision=revision or "main", timeout=TIMEOUT_SECONDS).sha
        if not commit:
            raise ValueError("the response has no commit hash")
        # The client retries HTTP errors for minutes, so probe each endpoint once to fail fast.
        tree_url = f"{api.endpoint}/api/datasets/{repo_id}/tree/{commit}?recursive=true&expand=false"
        hf_raise_for_status(get_session().get(tree_url, headers=build_hf_headers(), timeout=TIMEOUT_SECONDS))
        entries = api.list_repo_tree(repo_id, recursive=True, revision=commit, repo_type="dataset")
        sizes = {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}
        files = list(filter_repo_objects(sizes, ignore_patterns=_IGNORE_PATTERNS))
        if not files:
            raise DatatoolsError(f"{repo_id} contains no images or labels. Check the id.")
        largest = max(files, key=sizes.__getitem__)
        url = hf_hub_url(repo_id, largest, repo_type="dataset", revision=commit)
        api.get_hf_file_metadata(url=url, timeout=TIMEOUT_SECONDS)
        # Ctrl-C interrupts a download on this thread at once, but waits for the client's threads.
        for file in files:
            if sizes[file] > _LARGE_FILE_BYTES:
                api.hf_hub_download(repo_id, file, repo_type="dataset", revision=commit)
        directory = Path(
            api.snapshot_download(repo_id, repo_type="dataset", revision=commit, ignore_patterns=_IGNORE_PATTERNS)
        )
    directory = _to_extended_path(directory)
    if missing := [file for file in files if not (directory / file).is_file()]:
        raise DatatoolsError(f"{repo_id}: {missing[0]} was not downloaded. Run again to resume.")
    return commit, directory


def _to_extended_path(directory: Path) -> Path:
    """On Windows, add the extended-length prefix that paths over 260 characters need.

    The client writes its cache with the same prefix.
    """
    absolute = os.path.abspath(directory)
    if os.name != "nt" or absolute.startswith("\\\\?\\"):
        return directory
    return Path(rf"\\?\UNC{absolute[1:]}" if absolute.startswith("\\\\") else rf"\\?\{absolute}")


def extract_snapshot(snapshot: Path, target: Path) -> list[Finding]:
    """Extract archives and copy other files, since the cache's shared blobs must not change."""
    files, target = build_file_index(snapshot).files, _to_extended_path(target)
    archive_files = [file for file in files if archives.is_archive(snapshot / file)]
    findings: list[Finding] = []
    directories = {}
    for file in archive_files:
        name = get_base_name(file).removesuffix(posixpath.splitext(file)[1]).removesuffix(".tar")
        is_meaningful_name = name.lower() in ("images", "labels") or parse_split_name(name) != UNSPLIT
        if len(archive_files) == 1 and not is_meaningful_name:
            findings += archives.extract_archive(snapshot / file, target / posixpath.dirname(file))
        else:
            directories[file] = target / posixpath.dirname(file) / name
            findings += _extract_archive(snapshot / file, directories[file])
    if redundant := _remove_redundant_archives(directories):
        message = "contains only duplicates of photos in other archives, so it is skipped."
        findings.append(Finding("repeated-archive", "note", redundant, message))
    # Publishers often upload the same files both directly and in an archive.
    extracted = defaultdict(list)
    for file in build_file_index(target).files:
        extracted[get_base_name(file)].append(file)
    for file in set(files) - set(archive_files):
        candidates = (t for t in extracted[get_base_name(file)] if f"/{t}".endswith(f"/{file}"))
        if not any(
            candidate == file or filecmp.cmp(target / candidate, snapshot / file, shallow=False)
            for candidate in candidates
        ):
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(snapshot / file, target / file)
    return findings


def _remove_redundant_archives(directories: dict[str, Path]) -> tuple[str, ...]:
    """Delete and return redundant archives, such as valid-mini.zip, but never a split's own."""
    indexes = {file: build_file_index(directory) for file, directory in directories.items()}
    split_archives = {file for file in indexes if parse_split_name(directories[file].name) != UNSPLIT}
    paths_by_name: dict[str, list[tuple[str, Path]]] = defaultdict(list)
    for archive, index in indexes.items():
        for file in index.files:
            paths_by_name[get_base_name(file)].append((archive, index.root / file))

    def is_duplicated_in(others: set[str], root: Path, files: Iterable[str]) -> bool:
        return all(
            any(
                archive in others and filecmp.cmp(candidate, root / file, shallow=False)
                for archive, candidate in paths_by_name[get_base_name(file)]
            )
            for file in files
        )

    retained = set(indexes)
    for archive in sorted(retained - split_archives, key=lambda file: (len(indexes[file].files), file)):
        index, others = indexes[archive], retained - {archive}
        has_labels = len(index.files) > len(index.list_images()) > 0
        if has_labels and (
            is_duplicated_in(split_archives, index.root, index.list_images())
            or is_duplicated_in(others, index.root, index.files)
        ):
            retained.remove(archive)
            shutil.rmtree(index.root)
    return tuple(sorted(indexes.keys() - retained))


def _extract_archive(archive: Path, directory: Path) -> list[Finding]:
    """Extract `train.zip` to `train/`, whether or not it has that top-level directory itself."""
    findings = archives.extract_archive(archive, directory)
    inner = directory / directory.name
    if inner.is_dir() and all(file.startswith(f"{directory.name}/") for file in build_file_index(directory).files):
        wrapper = directory.replace(directory.with_name(f".{directory.name}.wrapper"))
        (wrapper / directory.name).replace(directory)
        shutil.rmtree(wrapper)
    return findings
