"""Finding kinds and their titles, in the recommended order of fixing."""

from datatools.core.findings import SEVERITIES, Finding

TITLES = {
    "train-is-val": "Train and val are the same directory",
    "split-misdirected": "A split that data.yaml points at another split's directory",
    "splits-overlap": "Images listed in two splits",
    "leak": "Photos that leak across splits",
    "no-boxes": "Nothing is labelled",
    "unreadable-image": "Corrupt images",
    "missing-image": "Labels whose image is missing",
    "unreadable-file": "Label files that cannot be read",
    "damaged-label": "Label files that are empty or truncated",
    "unreadable-row": "Label rows that cannot be read",
    "class-out-of-range": "Class ids without a name",
    "similar-class-names": "Class names that look like misspellings",
    "class-missing": "Classes missing from a split",
    "conflicting-classes": "One box with two classes",
    "copies-disagree": "Duplicates whose labels disagree",
    "likely-wrong-class": "Classes that the model disputes",
    "likely-missing-label": "Objects that the model sees and no label marks",
    "likely-spurious-label": "Boxes in which the model sees nothing",
    "absent-image": "Photos whose image is absent",
    "label-without-image": "Labels without an image",
    "unlabelled-image": "Images without labels",
    "missing-label-file": "Images without a label file",
    "embedded-image-used": "Image files that differ from what was labelled",
    "dropped-by-ultralytics": "Images that Ultralytics would drop",
    "skipped-by-ultralytics": "Images that Ultralytics would skip",
    "empty-box": "Boxes without area",
    "outside-image": "Boxes outside the image",
    "out-of-frame": "Boxes that reach past the edge",
    "repeated-box": "Duplicate boxes",
    "near-identical-boxes": "Objects boxed twice",
    "tiny-box": "Boxes too small to learn",
    "thin-box": "Boxes too thin to learn",
    "size-outlier": "Boxes of unusual size for their class",
    "blank-image": "Blank images",
    "dark-image": "Dark images",
    "bright-image": "Overexposed images",
    "blurred-image": "Blurred images",
    "odd-size": "Images of unusual size",
    "class-rare": "Classes too rare to measure",
    "group-parted": "Groups that cross splits",
    "look-alikes": "Photos of one scene",
    "scene-cut": "A scene that was divided between splits",
    "copies": "Photos saved more than once",
    "sparse-polygon": "Polygons that barely fill their box",
    "unused-class": "Classes without a box",
    "grouped-shapes": "Shapes that share a group",
    "other-files": "Files that were not read",
}

# The kinds that `fix --drop` accepts, grouped by what it removes.
DUPLICATE_KINDS = ("copies-disagree", "copies", "leak")
IMAGE_QUALITY_KINDS = (*("blurred-image", "dark-image", "bright-image", "blank-image", "odd-size"), "unreadable-image")
EXCLUDED_PHOTO_KINDS = (
    *("absent-image", "damaged-label", "unreadable-file", "unreadable-row", "size-mismatch"),
    "unlabelled",
)
OBJECT_KINDS = ("tiny-box", "thin-box", "size-outlier", "sparse-polygon", "near-identical-boxes")
DROPPABLE_KINDS = (*DUPLICATE_KINDS, *IMAGE_QUALITY_KINDS, *EXCLUDED_PHOTO_KINDS, *OBJECT_KINDS)

_RANKS = {kind: rank for rank, kind in enumerate(TITLES)}


def get_kind_title(kind: str) -> str:
    """A kind without an entry in `TITLES` gets a title derived from its name."""
    return TITLES.get(kind) or kind.replace("-", " ").capitalize()


def get_finding_priority(finding: Finding) -> tuple[int, int, str]:
    return SEVERITIES.index(finding.severity), _RANKS.get(finding.kind, len(_RANKS)), finding.kind
