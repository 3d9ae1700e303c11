"""The `push` command."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, DatasetInfo, HfApi
from huggingface_hub.utils import validate_repo_id

from datatools.core.display import Displayable
from datatools.core.errors import DatatoolsError, UsageError
from datatools.core.findings import Finding
from datatools.hub.errors import TIMEOUT_SECONDS, translate_hub_errors
from datatools.ingest.loader import open_dataset
from datatools.io.files import StrPath
from datatools.io.tempdir import open_temp_directory


@dataclass(frozen=True)
class PushResult(Displayable):
    repo_id: str
    url: str
    commit: str
    private: bool
    images: int
    boxes: int
    findings: list[Finding]


def push(repo_id: str, data: StrPath | None = None, *, public: bool = False) -> PushResult:
    """Publish a dataset as Parquet, in one commit that replaces the repository's data and card."""
    from datatools.hub.dataset_card import (
        render_dataset_card,  # imported here because pull must work without the parquet extra
    )
    from datatools.hub.shards import write_shards

    with translate_hub_errors(repo_id):
        validate_repo_id(repo_id)
    with open_dataset(data) as opened, open_temp_directory() as temp_directory:
        dataset, findings = opened.dataset, list(opened.findings)
        if not dataset.samples or any(finding.severity == "error" for finding in findings):
            raise DatatoolsError(
                f"{opened.root} is empty or has errors, so nothing was published. To see them, run: datatools qa"
            )
        api = HfApi()
        with translate_hub_errors(repo_id, writing=True):
            repo_id = api.create_repo(repo_id, repo_type="dataset", private=not public, exist_ok=True).repo_id
            # Query the visibility, since the Hub ignores `private` for an existing repository.
            info = api.dataset_info(repo_id, timeout=TIMEOUT_SECONDS)
        findings += _check_visibility(info, public)
        shards = write_shards(dataset, opened.settings, temp_directory)
        files: dict[str, Path | bytes] = {f"data/{path.name}": path for path in shards}
        files["README.md"] = render_dataset_card(dataset, repo_id, info.card_data.to_dict() if info.card_data else {})
        remote_files = [file.rfilename for file in info.siblings or ()]
        stale = [file for file in remote_files if fnmatchcase(file, "data/*.parquet") and file not in files]
        with translate_hub_errors(repo_id, writing=True):
            commit = api.create_commit(
                repo_id,
                [*(CommitOperationAdd(*file) for file in files.items()), *map(CommitOperationDelete, stale)],
                commit_message=f"Publish {len(dataset.samples):,} images",
                repo_type="dataset",
                parent_commit=info.sha,
            )
    url = f"{api.endpoint}/datasets/{repo_id}"
    box_count = sum(len(sample.xyxy) for sample in dataset.samples)
    return PushResult(repo_id, url, commit.oid, bool(info.private), len(dataset.samples), box_count, findings)


def _check_visibility(info: DatasetInfo, public: bool) -> list[Finding]:
    if not (info.private or public):
        raise UsageError(
            f"{info.id} is public, so nothing was published. Add --public to publish there anyway,"
            " or choose another repository."
        )
    message = (
        f"{info.id} remains private, since making it public would also expose its history. Change"
        " the visibility in its settings on the Hub."
    )
    return [Finding("still-private", "warning", (), message)] if info.private and public else []
