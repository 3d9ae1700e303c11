"""Near-duplicate detection and scene clustering. docs/copies.md describes the method."""

from datatools.dedup.duplicates import Duplicates, find_duplicates
from datatools.dedup.pair_classification import Relation
from datatools.dedup.scenes import Scenes, compute_scene_ids, find_scenes
from datatools.dedup.signature import compute_signatures
from datatools.dedup.signature_matching import match_signatures

__all__ = [
    "Duplicates",
    "Relation",
    "Scenes",
    "compute_scene_ids",
    "compute_signatures",
    "find_duplicates",
    "find_scenes",
    "match_signatures",
]
