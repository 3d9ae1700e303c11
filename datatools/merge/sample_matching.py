"""Match a source's photos to the existing photos of a dataset."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from datatools.core.dataset import Sample
from datatools.io.file_index import get_stem


def match_photos(existing: Sequence[Sample], incoming: Sequence[Sample], source: str) -> dict[int, int]:
    """Map indices in `incoming` to indices in `existing`, trying the most reliable keys first."""

    def get_source_keys(photo: Sample) -> list[tuple[str, str]]:
        return [(p.origin, p.image) for p in photo.seen if p.source == source]

    def get_global_keys(photo: Sample) -> list[tuple[str, str]]:
        names = {photo.name, get_stem(photo.origin), *(get_stem(p.origin) for p in photo.seen)}
        digests = {photo.digest, *(p.image for p in photo.seen)}
        return [(name, digest) for name in names for digest in digests]

    key_functions: list[tuple[Callable[[Sample], Iterable[Hashable]], Callable[[Sample], Hashable]]] = [
        (get_source_keys, lambda new: (new.origin, new.digest)),
        (lambda old: [image for _, image in get_source_keys(old)], lambda new: new.digest),  # renamed or moved
        (get_global_keys, lambda new: (new.name, new.digest)),  # corrected in another source
        (get_global_keys, lambda new: (get_stem(new.origin), new.digest)),
        (lambda old: [origin for origin, _ in get_source_keys(old)], lambda new: new.origin),  # retouched
    ]
    matches: dict[int, int] = {}
    matched: set[int] = set()
    for keys_of_old, key_of_new in key_functions:
        if len(matches) in (len(incoming), len(existing)):
            break
        unmatched = defaultdict(list)
        for index, photo in enumerate(existing):
            for key in () if index in matched else keys_of_old(photo):
                unmatched[key].append(index)
        for index, photo in enumerate(incoming):
            candidates = unmatched.get(key_of_new(photo), []) if index not in matches else []
            while candidates and index not in matches:
                if (candidate := candidates.pop()) not in matched:  # newest first
                    matches[index] = candidate
                    matched.add(candidate)
    return matches
