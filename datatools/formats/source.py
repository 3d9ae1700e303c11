"""The output of a format's reader: parsed, unvalidated labels.

A reader maps a file index to a `Source`. The steps common to all formats run afterwards: image and
size checks, clipping, deduplication, class ids, unlabelled images and accounting.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec

from datatools.core.dataset import UNSPLIT, Variant
from datatools.core.findings import Finding, Severity
from datatools.core.outlines import Box, BoxFormat, Outline
from datatools.core.settings import Settings
from datatools.io.files import hash_bytes_64


class Problem(msgspec.Struct, frozen=True):
    """Why a shape or an image is unusable. A warning drops only its shape, not the image."""

    kind: str
    message: str
    is_warning: bool = False

    @property
    def severity(self) -> Severity:
        return "warning" if self.is_warning else "error"


class Shape(msgspec.Struct, gc=False):
    label: str
    box: Box = (0.0, 0.0, 0.0, 0.0)  # unclipped
    outline: Outline | None = None
    group: int | str | None = None
    problem: Problem | None = None
    line: int | None = None  # in a text file; otherwise messages use the shape's index
    score: float | None = None
    warning: Problem | None = None  # a warning about a shape that is kept
    # For a box written as four raw values; see box_formats.py.
    numbers: Box | None = None
    rotation: float = 0.0  # degrees clockwise
    area: float | None = None


class ExportDigests(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Digests of an image's labels at the time of export."""

    stated: str  # digest of the labels in the exported file
    objects: str  # digest of the objects in the dataset


class Annotation(msgspec.Struct):
    """The parsed labels of one image. Paths are POSIX paths relative to the source root."""

    file: str  # the label file, or the image for a background without one
    shapes: list[Shape] = []
    image: str | None = None
    is_distant_match: bool = False  # a label file closer in the directory tree has the same image
    embedded: bytes | None = None  # the image that was annotated; `image` is used if identical
    name: str | None = None  # path in the source, if `image` and `file` do not determine it
    size: tuple[int, int] | None = None  # (width, height) declared in the file
    normalised: bool = False  # coordinates are fractions of the upright image
    box_format: BoxFormat | None = None  # format assumed for each `Shape.numbers`
    ignores_exif: bool = False  # the tool did not apply the EXIF orientation
    split: str = UNSPLIT
    variant: Variant | None = None  # `parent` is the stem of another annotation's photo
    origin: str | None = None  # the photo's original path, in a datatools export
    exported: ExportDigests | None = None
    guessed: bool = False  # the shapes are unreviewed predictions
    problem: Problem | None = None  # excludes the image, even if it is only a warning
    findings: list[Finding] = []
    related: list[str] = []  # other files that this annotation accounts for

    def assign_image(self, images: Sequence[str], *, ambiguous_message: str, missing_message: str) -> None:
        """Set `image` if there is exactly one candidate; otherwise set `problem`."""
        if len(images) == 1:
            self.image, self.related = images[0], []
        elif images:
            self.problem = Problem("ambiguous-image", ambiguous_message)
        else:
            self.problem = Problem("missing-image", missing_message)

    def compute_digest(self) -> str:
        """Hash the parsed labels, independently of the file's formatting."""
        shapes = [(s.label, s.box, s.outline, s.group) for s in self.shapes]
        return hash_bytes_64(msgspec.msgpack.encode((self.guessed, shapes)))


@dataclass(frozen=True)
class Source:
    format: str
    # One per image. They run in workers, so must pickle, and return problems instead of raising.
    readers: Sequence[Callable[[], Annotation]]
    names: tuple[str, ...] = ()  # classes in id order, if the format declares them
    findings: Sequence[Finding] = ()
    support_files: Sequence[str] = ()  # read, but not specific to one image: data.yaml, lists
    settings: Settings = field(default_factory=Settings)  # from a datatools export
    states_box_format: bool = True  # if false, `Annotation.box_format` is only an estimate
    shows_outlines: bool = False  # supports outlines, so a plain box is intentional
