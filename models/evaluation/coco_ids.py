"""Resolves the image and category ids in COCO results to a dataset's images and classes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from datatools.core.dataset import Dataset
from datatools.core.errors import FileError
from datatools.core.findings import Finding
from datatools.formats.coco.shapes import CocoId
from datatools.formats.coco.writer import FIRST_COCO_ID, assign_image_ids
from datatools.io.file_index import get_stem, normalize_file_name
from datatools.io.files import StrPath

ANNOTATIONS_REMEDY = "Pass the COCO file that the detector was run on as --annotations."


class CocoResult(msgspec.Struct, gc=False, omit_defaults=True):
    image_id: CocoId
    category_id: int
    bbox: tuple[float, float, float, float]
    score: float
    file_name: str | None = None  # not in the COCO format; Ultralytics and datatools write it


class _Entry(msgspec.Struct):
    """An image or a category."""

    id: CocoId
    file_name: str = ""
    name: str | int = ""
    width: int | None = None
    height: int | None = None


class CocoIndex(msgspec.Struct):
    """The part of a COCO file that defines the ids."""

    images: list[_Entry]
    categories: list[_Entry]
    annotations: msgspec.Raw = msgspec.Raw(b"[]")


def resolve_categories(
    path: StrPath, results: Sequence[CocoResult], indexes: Sequence[CocoIndex], names: Sequence[str]
) -> tuple[dict[CocoId, str], list[Finding]]:
    """Return the class name of each category id. `names` are the dataset's classes."""
    used_ids, findings = {result.category_id for result in results}, []
    classes: dict[CocoId, str]
    if indexes:
        # Roboflow adds a parent category that nothing belongs to.
        declared = {c.id: str(c.name) for index in indexes for c in index.categories}
        classes = {id: name for id, name in declared.items() if id in used_ids or name in names}
    else:
        first_id = 0 if 0 in used_ids else FIRST_COCO_ID
        classes = dict(enumerate(names, first_id))
        message = f"Category {first_id} is read as '{names[0]}', and so on in the dataset's order."
        findings.append(Finding("category-ids", "note", (), f"{message} If not: {ANNOTATIONS_REMEDY}"))
    if unknown := sorted(used_ids - classes.keys()):
        reason = f"has category_id {unknown[0]}, which is none of the {len(names)} classes."
        raise FileError(path, f"{reason} {ANNOTATIONS_REMEDY}")
    return classes, findings


def group_by_image(
    path: StrPath, results: Sequence[CocoResult], indexes: Sequence[CocoIndex], dataset: Dataset
) -> dict[str, list[CocoResult]]:
    """Group `results` by the name of the dataset's image."""
    file_by_id: dict[str, str] = {}
    for image in (image for index in indexes for image in index.images):
        if file_by_id.setdefault(str(image.id), image.file_name) != image.file_name:
            raise FileError(path, f"has image_id {image.id}, which the annotations define twice.")
    ids = {result.image_id for result in results if not result.file_name}
    lookup = _build_name_lookup(dataset)
    if not indexes and all(isinstance(id, int) for id in ids):
        file_by_id = _resolve_numeric_ids(path, ids, dataset, lookup)
    sizes = {str(i.id): (i.width, i.height) for index in indexes for i in index.images if i.width}
    dataset_sizes = {sample.name: (sample.width, sample.height) for sample in dataset.samples}
    grouped = defaultdict(list)
    for result in results:
        file = result.file_name or file_by_id.get(str(result.image_id), f"{result.image_id}")
        grouped[file.replace("\\", "/")].append(result)
    by_name: dict[str, list[CocoResult]] = defaultdict(list)
    for file, group in grouped.items():
        names = lookup.get(normalize_file_name(file)) or lookup.get(normalize_file_name(get_stem(file)), set())
        if len(names) != 1:
            problem = "several images of the dataset have" if names else "the dataset lacks"
            raise FileError(path, f"has boxes for '{file}', a name that {problem}. {ANNOTATIONS_REMEDY}")
        (name,) = names
        if sizes.get(str(group[0].image_id), dataset_sizes[name]) != dataset_sizes[name]:
            reason = f"was made on '{file}' at another size. Run the detector on the dataset's images."
            raise FileError(path, reason)
        by_name[name] += group
    return by_name


def _build_name_lookup(dataset: Dataset) -> dict[str, set[str]]:
    lookup = defaultdict(set)
    for sample in dataset.samples:
        for alias in (sample.file, sample.name, get_stem(sample.file)):
            lookup[normalize_file_name(alias)].add(sample.name)
    return dict(lookup)


def _resolve_numeric_ids(
    path: StrPath, ids: set[CocoId], dataset: Dataset, lookup: Mapping[str, set[str]]
) -> dict[str, str]:
    """Map numeric ids to files, as ids of `convert --to coco` or as file stems such as 0042."""
    file_by_name = {sample.name: sample.file for sample in dataset.samples}
    mappings = (
        {str(id): file_by_name[name] for name, id in assign_image_ids(dataset).items()},
        {str(int(key)): key for key in lookup if key.isdecimal()},
    )
    candidates = [r for r in mappings if all(str(id) in r for id in ids)]
    resolutions = {tuple(min(lookup[normalize_file_name(r[str(id)])]) for id in ids) for r in candidates}
    if len(resolutions) != 1:
        problem = "could be ids or file names" if resolutions else "fit neither ids nor file names"
        raise FileError(path, f"has image numbers that {problem} of the dataset. {ANNOTATIONS_REMEDY}")
    return candidates[0]
