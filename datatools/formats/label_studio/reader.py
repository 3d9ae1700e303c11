"""Reader for Label Studio's JSON and JSON-MIN exports: a list with one task per image."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import unquote

import msgspec

from datatools.core.errors import FileError
from datatools.core.findings import Finding
from datatools.formats.annotation_index import ImageEntry, ParsedFile, read_annotation_files
from datatools.formats.label_studio.shapes import RegionValue, StudioResult, read_regions
from datatools.formats.source import Annotation, Problem, Source
from datatools.io.file_index import IMAGE_SUFFIXES, FileIndex, get_base_name
from datatools.io.files import read_json

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")


class _Completion(msgspec.Struct, gc=False):
    """An annotation or a prediction."""

    result: list[StudioResult] = []
    was_cancelled: bool | None = None
    ground_truth: bool | None = None
    updated_at: str | None = None
    lead_time: float | None = None  # seconds that the user spent on it
    parent_prediction: int | None = None
    score: float | None = None

    @property
    def is_copied_prediction(self) -> bool:
        """Whether 'Create annotations from predictions' created it and no user has opened it."""
        is_copy = self.result and all(result.origin == "prediction" for result in self.result)
        return not self.lead_time and bool(is_copy or self.parent_prediction)


_Task = dict[str, msgspec.Raw]
_decode_completions = msgspec.json.Decoder(list[_Completion | int] | None, strict=False).decode
_COMPLETION_KEYS = ("annotations", "completions", "predictions")  # "completions" before version 1.0


def read_label_studio(tree: FileIndex, files: list[str]) -> Source:
    # Uploading replaces the spaces in a file name and removes its brackets.
    names = {get_base_name(image) for image in tree.list_images()}
    original_names = {re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_")): name for name in names}
    return read_annotation_files("label-studio", tree, files, partial(_parse_file, tree, original_names))


def _parse_file(tree: FileIndex, original_names: dict[str, str], file: str) -> ParsedFile:
    schema: Any = list[_Task] | _Task
    tasks = read_json(tree.root / file, schema)
    entries = []
    for task in tasks if isinstance(tasks, list) else [tasks]:
        try:
            data = msgspec.json.decode(task["data"], type=_Task) if "data" in task else task
            texts = {k: msgspec.json.decode(v) for k, v in data.items() if bytes(v)[:1] == b'"'}
        except (ValueError, RecursionError) as error:
            reason = f"has a task whose data cannot be read ({error}). Export it again."
            raise FileError(tree.root / file, reason) from error
        paths = [path for path in map(_extract_path, texts.values()) if path.lower().endswith(IMAGE_SUFFIXES)]
        path = _extract_path(texts["image"]) if "image" in texts else next(iter(paths), "")
        filename = _UPLOAD_PREFIX.sub("", get_base_name(path))
        fill = partial(_fill_annotation, task if data is task else _select_keys(task, _COMPLETION_KEYS), data is task)
        subset = texts.get("split") or texts.get("subset", "")
        entries.append(ImageEntry((path, filename, original_names.get(filename, filename)), fill, subset))
    return ParsedFile(entries)


def _select_keys(task: _Task, keys: tuple[str, ...]) -> _Task:
    return {key: task[key] for key in keys if key in task}


def _extract_path(url: str) -> str:
    """Extract the file path from an upload, local storage or bucket URL."""
    local = re.search(r"[?&]d=([^&]*)", url)
    return unquote(local[1] if local else url.partition("?")[0])


def _fill_annotation(task: _Task, is_minimal: bool, annotation: Annotation) -> None:
    try:
        completion = (
            _Completion(list(_iter_minimal_results(task))) if is_minimal else _select_completion(task, annotation)
        )
    except (ValueError, RecursionError) as error:
        message = f"has a task with an unexpected value ({error}). Export it again."
        annotation.problem = Problem("unreadable-file", message)
        return
    if completion is None or (is_minimal and not completion.result and "annotation_id" not in task):
        message = "has tasks that were skipped or not submitted, so they are left out. Label them."
        annotation.problem = Problem("unlabelled-image", message, is_warning=True)
    else:
        read_regions(completion.result, completion.score, annotation)


def _select_completion(task: _Task, annotation: Annotation) -> _Completion | None:
    """Select the ground truth, else the latest annotation, else the last prediction."""
    annotations, legacy_annotations, predictions = (
        [
            completion
            for completion in _decode_completions(task.get(key, b"null")) or ()
            if isinstance(completion, _Completion)
        ]
        for key in _COMPLETION_KEYS
    )
    if submitted := [completion for completion in (*annotations, *legacy_annotations) if not completion.was_cancelled]:
        submitted.sort(key=lambda w: (bool(w.ground_truth), not w.is_copied_prediction, w.updated_at or ""))
        completion = submitted[-1]
        if not completion.ground_truth and sum(not w.is_copied_prediction for w in submitted) > 1:
            message = (
                "has tasks with several annotations, of which the latest is read. To choose"
                " another, mark it as ground truth."
            )
            annotation.findings = [Finding("several-annotations", "warning", (annotation.file,), message)]
        annotation.guessed = completion.is_copied_prediction and not completion.ground_truth
        return completion
    if annotations or legacy_annotations or not predictions:
        return None
    annotation.guessed = True
    return predictions[-1]


def _iter_minimal_results(task: _Task) -> Iterator[StudioResult]:
    """Yield the results of a JSON-MIN task, which stores each control's values under its name."""
    for raw_json in task.values():
        if b'"original_width"' in bytes(raw_json):
            values = msgspec.json.decode(raw_json, type=list[RegionValue], strict=False)
            yield from (StudioResult(v, v.original_width, v.original_height) for v in values)
