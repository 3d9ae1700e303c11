"""Conversion of outlines to closed rings for export. A simple polygon does not import NumPy."""

from datatools.core.outlines import Box, Outline, Ring, box_to_corners, compute_bounds


def build_rings(box: Box, outline: Outline | None) -> list[Ring]:
    """Return one ring per part, clipped to `box`, with zero-width bridges to the part's holes."""
    if outline is None:
        return [box_to_corners(box)]
    if outline.is_single_ring and compute_bounds([*outline.parts[0], box[:2], box[2:]]) == tuple(box):
        return outline.parts
    from datatools.formats.polygon_clipping import clip_to_rings

    return clip_to_rings(box, outline)


def build_single_ring(box: Box, outline: Outline | None) -> Ring:
    first, *others = build_rings(box, outline)
    if not others:
        return first
    from datatools.formats.polygon_clipping import bridge_rings, to_ring

    return to_ring(bridge_rings([first, *others]))


def compute_ring_area(ring: Ring) -> float:
    doubled_area, (last_x, last_y) = 0.0, ring[-1]
    for x, y in ring:
        doubled_area += last_x * y - x * last_y
        last_x, last_y = x, y
    return abs(doubled_area) / 2
