"""The objects in one image: labels or predictions.

Columns are `array.array`s, so converting valid photos avoids the slow import of NumPy. NumPy views
them without copying.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec
import xxhash
from msgspec.structs import replace

from datatools.core.display import Displayable
from datatools.core.outlines import Box, Outline

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

    from datatools.core.geometry import Matrix, Region

_NO_OUTLINES = msgspec.Raw(b"[]")
_decode_outlines = msgspec.json.Decoder(list[Outline | None]).decode


class Column(array):
    __slots__ = ()
    code: ClassVar[str]

    @classmethod
    def from_values(cls, values: Any = ()) -> Self:
        if hasattr(values, "astype"):
            values = values.astype(cls.code).tobytes()
        return cls(cls.code, values)

    def view(self) -> NDArray[Any]:
        import numpy as np

        return np.frombuffer(self, self.code)


class Floats(Column):
    __slots__ = ()
    code = "d"


class Ints(Column):
    __slots__ = ()
    code = "q"


def decode_column(column_type: type[Column], values: Any) -> Column:
    """msgspec's `dec_hook` for records with objects. The `enc_hook` is `Column.tolist`."""
    return column_type(column_type.code, values)


class Objects(msgspec.Struct, Displayable, frozen=True, omit_defaults=True, gc=False):
    """Each object has an id, a class, a geometry and, if it is a prediction, a score.

    The geometry is the outline, or the box if there is no outline. Boxes lie inside the image.
    """

    boxes: Floats  # flattened x1, y1, x2, y2, in pixels
    classes: Ints
    drawn: msgspec.Raw  # outlines as JSON, decoded on demand: they are large and rarely read
    numbers: Ints | None = None  # the ids; None means 1, 2, 3...
    confidences: Floats | None = None

    @classmethod
    def from_boxes(
        cls,
        xyxy: Iterable[Sequence[float]] = (),
        class_ids: Iterable[int] = (),
        *,
        scores: Iterable[float] | None = None,
        outlines: Sequence[Outline | None] = (),
        ids: Iterable[int] | None = None,
    ) -> Objects:
        classes, numbers = (Ints.from_values(class_ids), None if ids is None else Ints.from_values(ids))
        return cls(
            Floats.from_values(xyxy if hasattr(xyxy, "astype") else [*chain.from_iterable(xyxy)]),
            classes,
            msgspec.Raw(msgspec.json.encode(outlines)) if any(outlines) else _NO_OUTLINES,
            numbers if numbers and list(numbers) != [*range(1, len(classes) + 1)] else None,
            None if scores is None else Floats.from_values(scores),
        )

    def __len__(self) -> int:
        return len(self.classes)

    def _get_display_fields(self) -> Mapping[str, object]:
        scores = {} if self.confidences is None else {"scores": self.confidences}
        return {"class_ids": self.classes, "xyxy": self.list_boxes(), **scores}

    @property
    def xyxy(self) -> NDArray[np.float64]:
        """Boxes in pixels, with shape (objects, 4)."""
        return self.boxes.view().reshape(-1, 4)

    @property
    def class_ids(self) -> NDArray[np.int64]:
        return self.classes.view()

    @property
    def scores(self) -> NDArray[np.float64] | None:
        return None if self.confidences is None else self.confidences.view()

    @property
    def ids(self) -> Sequence[int]:
        """Ids that are unique in the photo, and stable across edits and derived images."""
        return self.numbers or range(1, len(self) + 1)

    @property
    def has_outlines(self) -> bool:
        return self.drawn != _NO_OUTLINES

    def outlines(self) -> list[Outline | None]:
        """Return each object's outline, or None for an object that was drawn as a box."""
        return _decode_outlines(self.drawn) or [None] * len(self)

    def list_boxes(self) -> list[Box]:
        values = iter(self.boxes)
        return list(zip(values, values, values, values, strict=True))

    def list_shapes(self) -> list[tuple[Box, Outline | None]]:
        return list(zip(self.list_boxes(), self.outlines(), strict=True))

    def compute_digest(self) -> str:
        """Hash the classes and the geometry."""
        return xxhash.xxh3_64_hexdigest(b"".join((self.boxes, self.classes, self.drawn)))

    def take(self, rows: ArrayLike) -> Objects:
        """Select objects by `rows`, which holds indices or a boolean mask."""
        import numpy as np

        indices = np.arange(len(self))[np.asarray(rows) if np.size(rows) else slice(0)]
        outlines = self.outlines() if self.has_outlines else []
        return Objects.from_boxes(
            self.xyxy[indices],
            self.class_ids[indices],
            scores=None if self.scores is None else self.scores[indices],
            outlines=outlines and [outlines[row] for row in indices],
            ids=indices + 1 if self.numbers is None else self.numbers.view()[indices],
        )

    def without_outlines(self) -> Objects:
        return replace(self, drawn=_NO_OUTLINES)

    def remap_classes(self, new_ids: Sequence[int]) -> Objects:
        """Replace each class id `i` with `new_ids[i]`."""
        return replace(self, classes=Ints.from_values([new_ids[old] for old in self.classes]))

    def with_shapes(self, shapes: Sequence[tuple[Box, Outline | None]]) -> Objects:
        """Return a copy with each object's box and outline replaced."""
        new = Objects.from_boxes([box for box, _ in shapes], outlines=[outline for _, outline in shapes])
        return replace(self, boxes=new.boxes, drawn=new.drawn)

    def scale_geometry(self, scale_x: float, scale_y: float) -> Objects:
        """Scale the geometry for a resized image."""
        if scale_x == scale_y == 1:
            return self
        from datatools.core.geometry import fit_outline_to_box

        boxes = map(tuple, (self.xyxy * (scale_x, scale_y, scale_x, scale_y)).tolist())
        pairs = zip(self.list_shapes(), boxes, strict=True)
        return self.with_shapes(
            [(new, outline and fit_outline_to_box(outline, old, new)) for (old, outline), new in pairs]
        )

    def transform(self, matrix: Matrix, visible: Region, min_visible_fraction: float = 0) -> Objects:
        """Apply the homography `matrix` and clip to `visible`.

        Boxes are recomputed from the clipped geometry. An object is dropped if its visible area
        is zero, or a smaller fraction than `min_visible_fraction`.
        """
        from datatools.core.geometry import transform_shapes

        results = transform_shapes(self.list_shapes(), matrix, visible)
        shapes = {row: r[0] for row, r in enumerate(results) if r and r[1] >= min_visible_fraction}
        return self.without_outlines().take(list(shapes)).with_shapes(list(shapes.values()))


NO_OBJECTS = Objects.from_boxes()
