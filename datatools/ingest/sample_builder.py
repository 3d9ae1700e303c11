"""Build the sample of one photo: read its annotation, and validate its image and shapes."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec

from datatools.core.dataset import Sample
from datatools.core.findings import Finding
from datatools.formats import box_formats
from datatools.formats.shape_validation import ShapeRules, validate_shapes
from datatools.formats.source import Annotation, ExportDigests
from datatools.ingest.image_selection import UnusableImageError, select_image
from datatools.ingest.matched_images import ImageMatchCache
from datatools.io.file_index import get_stem
from datatools.io.files import hash_bytes
from datatools.io.image_repair import PreparedImage
from datatools.store.filenames import build_image_path, escape_surrogates, sanitize_stem
from datatools.store.staging import StagingArea


@dataclass(frozen=True)
class IngestContext:
    root: str
    stage: StagingArea
    rules: ShapeRules
    confined: bool  # reject paths that lead outside `root`
    copy_images: bool  # also stage valid images, while their bytes are in memory
    image_directories: tuple[str, ...] = ()  # of the dataset; images already there are not staged
    white_level: int = 0  # the minimum, for images with more than 8 bits per channel
    started_ns: int = field(default_factory=time.time_ns)

    @property
    def match_cache(self) -> ImageMatchCache:
        return ImageMatchCache(self.root, self.started_ns)

    def needs_copy(self, name: str, prepared: PreparedImage) -> bool:
        """A heuristic. A false negative only costs time: the commit copies any missing image."""
        for directory in self.image_directories:
            with suppress(OSError):
                if os.path.getsize(f"{directory}/{name}{prepared.suffix}") == len(prepared.data):
                    return False
        return self.copy_images


class SampleResult(msgspec.Struct, gc=False):
    """The result of ingesting one annotation."""

    file: str
    related: list[str]  # the other source files that it accounts for
    origin: str  # the photo's path, if known
    shape_count: int
    findings: list[Finding]
    declared_labels: set[str] = set()  # before renaming
    dropped_count: int = 0  # shapes renamed to an ignored class
    is_unchecked: bool = False  # it is an unchecked pre-label
    is_distant: bool = False  # a nearer label file claims the same image
    fit: box_formats.BoxFormatFit | None = None
    is_normalized: bool = False  # coordinates are normalized although the format specifies pixels
    photo: Sample | None = None  # None if it is skipped
    # The remaining fields describe `photo`.
    labels: list[str] = []  # class names, indexed by the photo's class ids
    shape_numbers: tuple[int, ...] = ()  # position in `file` of each object read from it
    path: str = ""  # in the source
    image_file: str | None = None  # None if the embedded image is used
    digest: str = ""  # of the labels as the source declares them
    exported: ExportDigests | None = None
    embedded_digest: str = ""  # of the image embedded in the label file
    merged_files: list[str] = []  # per-class label files merged into this result
    white_level: int = 0
    repaired: bool = False
    clipped_count: int = 0
    merged_count: int = 0
    grouped_count: int = 0


def build_sample(context: IngestContext, reader: Callable[[], Annotation]) -> SampleResult:
    annotation = reader()
    file, image = annotation.file, annotation.image
    related = [*filter(None, [image]), *annotation.related]
    origin = annotation.origin or annotation.name or image or ""
    result = SampleResult(file, related, origin, len(annotation.shapes), list(annotation.findings))
    result.is_distant = annotation.is_distant_match
    if problem := annotation.problem:
        result.findings.append(Finding(problem.kind, problem.severity, (file,), problem.message))
        return result
    if annotation.guessed and not context.rules.trust_guesses:
        result.is_unchecked = True
        return result
    try:
        prepared, from_file, findings = select_image(
            annotation, context.root, context.confined, context.white_level, context.match_cache
        )
    except UnusableImageError as error:
        result.findings.append(error.finding)
        return result
    size = (prepared.width, prepared.height)
    if context.rules.box_format:
        box_formats.apply_box_format(annotation, context.rules.box_format)
    result.digest = annotation.compute_digest()  # before validation, which mutates the shapes
    if box_formats.has_undeclared_normalization(annotation):
        annotation.normalised = result.is_normalized = True
    result.fit = box_formats.measure_box_format_fit(annotation, size)
    validated = validate_shapes(file, annotation.shapes, size, context.rules, normalised=annotation.normalised)
    result.findings += findings + validated.findings
    if image and get_stem(image) != get_stem(file):  # one file may label many photos
        both_files = (file, image)
        result.findings = [replace(f, files=both_files) if f.files == (file,) else f for f in result.findings]
    result.declared_labels, result.dropped_count = validated.source_labels, validated.dropped_count
    if validated.is_excluded:
        return result

    result.path = annotation.name or _derive_source_path(annotation, prepared.suffix)
    name = sanitize_stem(get_stem(result.path))
    is_usable_in_place = from_file and not prepared.repair
    is_usable_in_place &= str(image).lower().endswith(prepared.suffix)
    if is_usable_in_place and not context.needs_copy(name, prepared):
        path = os.path.join(context.root, str(image))
    else:
        path = context.stage.write_file(build_image_path(annotation.split, name, prepared.suffix), prepared.data)
    result.labels = list(dict.fromkeys(shape.label for shape in validated.shapes))
    ids = {label: index for index, label in enumerate(result.labels)}
    result.image_file = image if from_file else None
    result.photo = Sample(
        name,
        *size,
        validated.to_objects(ids, guessed=annotation.guessed),
        path=path,
        file=result.image_file or file,
        label_file=file,
        split=annotation.split,
        digest=hash_bytes(prepared.data),
        size=len(prepared.data),
        origin=escape_surrogates(annotation.origin or result.path),
        variant=annotation.variant,
    )
    result.exported, result.shape_numbers = annotation.exported, tuple(validated.positions)
    result.embedded_digest = hash_bytes(annotation.embedded) if annotation.embedded else ""
    result.repaired = bool(prepared.repair) or (bool(image) and not from_file)
    result.clipped_count, result.merged_count = validated.clipped_count, validated.merged_count
    result.grouped_count, result.white_level = validated.grouped_count, prepared.white_level
    return result


def _derive_source_path(annotation: Annotation, suffix: str) -> str:
    """Return the image's path in the source. If it is missing or leads outside the source,
    derive it from the annotation's path."""
    image, file = annotation.image, annotation.file
    if image and not (image.startswith("../") or os.path.isabs(image)):
        if annotation.embedded is None or get_stem(image) == get_stem(file):
            return image
    elif image and annotation.embedded is None:
        return file.removesuffix(os.path.basename(file)) + os.path.basename(image)
    return os.path.splitext(file)[0].removesuffix(suffix) + suffix
