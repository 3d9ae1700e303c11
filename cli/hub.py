"""`datatools pull` and `datatools push`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import datatools
from datatools.cli.common import (
    BoxFormatOption,
    DataOption,
    JsonOption,
    PreferOption,
    PruneOption,
    RestoreOption,
    print_line,
    print_table,
    run_command,
)
from datatools.cli.data import print_convert_result

if TYPE_CHECKING:
    from datatools.commands.pull import PullResult
    from datatools.commands.push import PushResult


def pull(
    repo_id: Annotated[str, typer.Argument(help="owner/name on the Hub, or `defects`.")],
    out: Annotated[Path | None, typer.Argument(help="Default: the repository's name.")] = None,
    revision: Annotated[str | None, typer.Option(metavar="REV", help="A branch, tag or commit. Default: main.")] = None,
    box_format: BoxFormatOption = None,
    prune: PruneOption = False,
    prefer: PreferOption = None,
    restore: RestoreOption = False,
    as_json: JsonOption = False,
) -> None:
    """Download a dataset from the Hugging Face Hub, and check it.

    Example: datatools pull defects
    """
    run_command(
        lambda: datatools.pull(
            repo_id, out, revision=revision, box_format=box_format, prune=prune, prefer=prefer, restore=restore
        ),
        _print_pull_result,
        as_json,
    )


def _print_pull_result(result: PullResult) -> None:
    print_line(f"{result.repo_id} at commit {result.commit}")
    if result.beside_paper:
        print_table(("", "here", "paper"), ((c.what, c.here, c.paper) for c in result.beside_paper))
    print_line()
    print_convert_result(result)


def push(
    repo_id: Annotated[str, typer.Argument(help="owner/name on the Hub.")],
    data: DataOption = None,
    public: Annotated[bool, typer.Option("--public", help="Publish publicly.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Publish a dataset on the Hugging Face Hub, private by default.

    Example: datatools push your-name/slabs
    """
    run_command(lambda: datatools.push(repo_id, data=data, public=public), _print_push_result, as_json)


def _print_push_result(result: PushResult) -> None:
    visibility = "private" if result.private else "public"
    print_line(f"Published {result.images:,} images with {result.boxes:,} boxes, {visibility}: {result.url}")
