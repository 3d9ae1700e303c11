"""Load and run a user's albumentations pipeline, as saved by `albumentations.save`."""

import inspect
import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from datatools.core.errors import DatatoolsError, FileError, build_missing_extra_error
from datatools.core.objects import Objects
from datatools.core.outlines import BOX_TOLERANCE_PIXELS
from datatools.io.files import read_json
from datatools.io.image_repair import MIN_IMAGE_SIDE
from datatools.io.images import Pixels
from datatools.io.yaml_files import MAX_YAML_BYTES, read_yaml

Spec = dict[str, Any]

_MAX_ATTEMPTS = 10  # to get a run in which some transform is applied
_MAP_TARGET = "origins"
_thread_cache = threading.local()  # building takes as long as running, and a pipeline holds RNG state


class PipelineError(DatatoolsError):
    pass


def read_pipeline(path: Path) -> Spec:
    is_json = path.suffix.lower() == ".json"
    spec = read_json(path, Spec, MAX_YAML_BYTES) if is_json else read_yaml(path)
    if not isinstance(spec, dict) or not isinstance(spec.get("transform"), dict):
        raise FileError(path, "has no `transform`. Write it with albumentations.save.")
    try:
        # albumentations only warns about an unknown argument, and then uses the default.
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Argument")
            _build_pipeline(spec)
        return dict(msgspec.json.decode(msgspec.json.encode(spec)))
    except DatatoolsError:
        raise
    except Exception as error:  # each transform does its own validation
        reason = " ".join(str(error).split())
        if isinstance(error, KeyError):
            reason = f"{reason} is missing, or names no transform"
        raise FileError(path, f"is not a valid pipeline ({reason}). Correct it.") from error


def run_pipeline(spec: Spec, pixels: Pixels, objects: Objects, seed: int) -> tuple[Pixels, Objects, tuple[float, ...]]:
    """Return the image, its objects and the flattened 3 x 3 matrix, or () if there is none."""
    from datatools.augmentation.coordinate_map import (
        create_coordinate_map,  # needs shapely
        propagate_objects,
    )

    if getattr(_thread_cache, "spec", None) != spec:
        _thread_cache.pipeline, _thread_cache.spec = _build_pipeline(spec), spec
    compose, is_spatial = _thread_cache.pipeline
    compose.set_random_seed(seed)
    rgb = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
    height, width = rgb.shape[:2]
    for _ in range(_MAX_ATTEMPTS):
        targets = {_MAP_TARGET: create_coordinate_map(width, height)} if is_spatial else {}
        try:
            # The boxes are passed only for box-aware crops.
            result = compose(image=rgb.copy(), bboxes=objects.xyxy.copy(), **targets)
        except Exception as error:
            raise PipelineError(f"the pipeline fails on it ({error}). Fix the pipeline.") from error
        if not np.array_equal(image := result["image"], rgb):
            break
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or min(image.shape[:2]) < MIN_IMAGE_SIDE:
        raise PipelineError(
            f"the pipeline gives {image.dtype} {image.shape}, expected an 8-bit colour image of"
            f" {MIN_IMAGE_SIDE} px or more. Remove transforms such as Normalize."
        )
    limits, matrix = spec["transform"].get("bbox_params") or {}, None
    if is_spatial:
        min_visibility = float(limits.get("min_visibility") or 0)
        objects, matrix = propagate_objects(objects, (width, height), result[_MAP_TARGET], min_visibility)
    transform = () if matrix is None else tuple(matrix.round(9).ravel().tolist())
    return (np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2BGR)), _filter_by_size(objects, limits), transform)


def _filter_by_size(objects: Objects, limits: Spec) -> Objects:
    """Keep the objects whose boxes satisfy `limits`, the pipeline's `bbox_params`."""
    width, height, min_area, max_ratio = (
        float(limits.get(key) or 0) for key in ("min_width", "min_height", "min_area", "max_accept_ratio")
    )
    sides = objects.xyxy[:, 2:] - objects.xyxy[:, :2]
    large = (sides >= np.maximum((width, height), 2 * BOX_TOLERANCE_PIXELS)).all(axis=1)
    large &= sides.prod(axis=1) >= min_area
    if max_ratio:
        large &= sides.max(axis=1) <= max_ratio * sides.min(axis=1)
    return objects if large.all() else objects.take(large)


def _build_pipeline(spec: Spec) -> tuple[Any, bool]:
    """Return the pipeline, and whether any of its transforms is spatial."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # otherwise the import queries PyPI
    try:
        import albumentations
    except ImportError as error:
        raise build_missing_extra_error("pipelines", "--pipeline") from error
    # Names are looked up among albumentations' own transforms, so a file cannot run code.
    root = _drop_inherited_arguments(spec["transform"], albumentations)
    bbox_params = root.pop("bbox_params", None) or {}
    root.pop("keypoint_params", None)
    loaded: Any = albumentations.from_dict({"transform": root})
    if isinstance(loaded, albumentations.Compose):
        transforms, probability = loaded.transforms, loaded.p
    else:
        transforms, probability = [loaded], 1.0
    limits = {key: value for key, value in bbox_params.items() if key.startswith(("min_", "max_"))}
    params = albumentations.BboxParams("pascal_voc", clip=True, **limits)
    is_spatial = False
    for transform in _iter_leaves(transforms):
        is_spatial |= isinstance(transform, albumentations.DualTransform)
        if hasattr(transform, "mask_interpolation"):  # interpolate the map like the image
            transform.mask_interpolation = cv2.INTER_LINEAR
        if getattr(transform, "fill_mask", None) is not None:
            transform.fill_mask = 0
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Got processor for bboxes")
        extra = {_MAP_TARGET: "mask"}
        return albumentations.Compose(transforms, params, None, extra, probability), is_spatial


def _drop_inherited_arguments(saved: Spec, library: Any) -> Spec:
    """Drop the parent-class arguments that `save` writes and `load` warns about."""
    transform_class = getattr(library, str(saved.get("__class_fullname__")).rpartition(".")[2], None)
    mro = transform_class.__mro__ if isinstance(transform_class, type) else [object]
    declared, *inherited = (set(inspect.signature(inspect.getattr_static(base, "__init__")).parameters) for base in mro)
    excluded = set().union(*inherited) - declared
    arguments = {key: value for key, value in saved.items() if key not in excluded}
    if "transforms" in arguments:
        arguments["transforms"] = [_drop_inherited_arguments(child, library) for child in arguments["transforms"]]
    return arguments


def _iter_leaves(transforms: Iterable[Any]) -> Iterator[Any]:
    for transform in transforms:
        yield from (_iter_leaves(transform.transforms) if hasattr(transform, "transforms") else [transform])
