"""A compact form of a finding, with digests that detect when it is stale."""

import msgspec
import numpy as np

from datatools.core import boxes
from datatools.core.dataset import Sample
from datatools.core.findings import Severity
from datatools.core.outlines import Box, Outline
from datatools.io.files import hash_bytes_64

_MIN_MATCH_IOU = 0.5  # a label that overlaps the predicted box this much matches it


class QueueItem(msgspec.Struct, eq=False, gc=False):
    key: str
    kind: str
    severity: Severity
    message: str
    files: tuple[str, ...]  # truncated; `more_files` counts the rest
    more_files: int
    origin: str
    remedy: str
    classes: tuple[str, ...]
    photos: tuple[int, ...]
    best: int  # index in `photos` of the photo to keep
    owner: int  # id of the photo that `objects` or `predicted` refers to
    objects: tuple[int, ...]  # object ids; the first is the one to keep
    predicted: tuple[Box, str] | None
    polygon: Outline | None  # predicted outline of an unlabelled object
    evidence: tuple[str, ...] = ()  # one digest per photo

    def hash_evidence(self, photo: Sample) -> str:
        """Hash only the data that the finding depends on, so unrelated edits keep it valid."""
        objects, rows = photo.objects, []
        if self.kind == "copies-disagree":
            rows = list(range(len(objects)))
        elif photo.id == self.owner and self.objects:
            rows = [row for row, object_id in enumerate(objects.ids) if object_id in self.objects]
        elif photo.id == self.owner and self.predicted:
            ious = boxes.compute_box_iou(np.array([self.predicted[0]]), objects.xyxy)[0]
            rows = np.flatnonzero(ious >= _MIN_MATCH_IOU).tolist()
        labels = [(objects.classes[row], *objects.boxes[4 * row : 4 * row + 4]) for row in rows]
        evidence = (photo.digest, photo.file, photo.aside, photo.gone, labels)
        return hash_bytes_64(msgspec.msgpack.encode(evidence))
