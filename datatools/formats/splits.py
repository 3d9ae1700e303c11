"""Split assignment from a source's list files, file names and directory names."""

import re
from collections.abc import Iterable, Mapping, Set

from datatools.core.dataset import SPLITS, UNSPLIT
from datatools.core.findings import Finding

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout"), "test"),
}
_WEAK_SPLIT_WORDS = {"dev", "eval", "evaluation"}  # overridden by other words, as in COCO's test-dev
_FILLER_WORDS = {"images", "image", "labels", "annotations", "instances", "obj", "data", "set"}


def parse_split_name(name: str) -> str:
    """Parse `valid`, `train2017` or `obj_train_data`. Other words (`load_test_3`) give UNSPLIT."""
    words = [word for word in re.findall(r"[^\W\d_]+", name.lower()) if word not in _FILLER_WORDS]
    return _SPLIT_WORDS.get(words[0], UNSPLIT) if len(words) == 1 else UNSPLIT


def find_split_in_name(name: str) -> str:
    """Return the split that `name` contains among other words, as in `cracks_train`."""
    words = set(re.findall(r"[^\W\d_]+", name.lower())) & _SPLIT_WORDS.keys()
    splits = {_SPLIT_WORDS[word] for word in words - _WEAK_SPLIT_WORDS or words}
    return splits.pop() if len(splits) == 1 else UNSPLIT


def find_directory_split(file: str) -> str:
    """Return the split of the innermost parent directory of `file` that names one."""
    splits = map(parse_split_name, reversed(file.split("/")[:-1]))
    return next((split for split in splits if split != UNSPLIT), UNSPLIT)


def resolve_split_overlaps(
    members: Mapping[str, Set[str]], source_files: tuple[str, ...]
) -> tuple[dict[str, str], list[Finding]]:
    """Return one split per image. An image in several splits is held out, to prevent leakage."""
    train, val, test = (members.get(split, frozenset()) for split in SPLITS)
    splits = {image: name for name in ("train", "test", "val") for image in members.get(name, ())}
    findings = []
    if train and train <= val | test:
        splits = {image: UNSPLIT if image in train | val else "test" for image in splits}
        message = (
            "validates on its training images, so its scores would mean nothing. They are read as"
            " not yet split. Convert the directory and run: datatools split"
        )
        findings.append(Finding("train-is-val", "warning", source_files, message))
    elif overlap := train & (val | test):
        message = "listed for training and also held out; read as held out only. List each once."
        findings.append(Finding("splits-overlap", "warning", tuple(sorted(overlap)), message))
    if overlap := (val & test) - train:
        message = "listed in both val and test; read as val only. List each once."
        findings.append(Finding("val-is-test", "warning", tuple(sorted(overlap)), message))
    return splits, findings


def resolve_splits(files: Iterable[str], declared_splits: Mapping[str, str]) -> dict[str, str]:
    """Return each file's declared split, else its directory's; all UNSPLIT if none is held out."""
    splits = {file: declared_splits.get(file) or find_directory_split(file) for file in files}
    return splits if {"val", "test"} & set(splits.values()) else dict.fromkeys(splits, UNSPLIT)
