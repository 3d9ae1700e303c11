"""Find images that do not decode. Photos share one cached decode with duplicate detection."""

from collections.abc import Sequence

from datatools.core.dataset import Sample
from datatools.core.errors import DatatoolsError
from datatools.dedup.fingerprint import iter_fingerprints
from datatools.io import images
from datatools.io.files import build_image_cache_key, hash_bytes, read_bytes
from datatools.runtime.cache import open_cache


def find_corrupt_images(samples: Sequence[Sample]) -> list[Sample]:
    photos = [sample for sample in samples if not sample.variant]
    variants = [sample for sample in samples if sample.variant]
    with open_cache() as cache:
        validity = list(map(bool, iter_fingerprints(photos, cache)))
        keys = [build_image_cache_key("decodes", variant) for variant in variants]
        files = [(v.path, v.digest if cache.get(build_image_cache_key("encoded", v)) else "") for v in variants]
        validity += map(bool, cache.map(_check_decoding, files, keys, "Reading variants"))
    return [sample for sample, is_valid in zip(photos + variants, validity, strict=True) if not is_valid]


def _check_decoding(file: tuple[str, str]) -> bytes:
    """Return b"" if decoding fails. A file unchanged since datatools encoded it is not decoded."""
    path, trusted_digest = file
    try:
        if hash_bytes(data := read_bytes(path)) != trusted_digest:
            images.decode_image(data, grey=True, min_side=1)
    except DatatoolsError:
        return b""
    return b"yes"
