"""The decision table of the three-way merge, which docs/keeping.md describes for users."""

from enum import Enum, auto


class Change(Enum):
    """How one side differs from the merge base: the source's state when it was last converted."""

    NONE = auto()
    LABELS = auto()
    IMAGE = auto()
    BOTH = auto()
    DELETED = auto()  # only on the dataset's side


class Action(Enum):
    MERGE = auto()  # take the source's changes, if any, and keep the dataset's
    CONFLICT = auto()  # --prefer decides; without it, report an error and keep the dataset's side
    STAY_DELETED = auto()


_SOURCE_CHANGES = (Change.NONE, Change.LABELS, Change.IMAGE, Change.BOTH)
# A row for each change of the dataset, and a column for each of _SOURCE_CHANGES.
_ACTIONS = {
    Change.NONE:    (Action.MERGE,        Action.MERGE,    Action.MERGE,    Action.MERGE),
    Change.LABELS:  (Action.MERGE,        Action.CONFLICT, Action.MERGE,    Action.CONFLICT),
    Change.IMAGE:   (Action.MERGE,        Action.MERGE,    Action.CONFLICT, Action.CONFLICT),
    Change.BOTH:    (Action.MERGE,        Action.CONFLICT, Action.CONFLICT, Action.CONFLICT),
    Change.DELETED: (Action.STAY_DELETED, Action.CONFLICT, Action.CONFLICT, Action.CONFLICT),
}  # fmt: skip


def classify_change(*, labels: bool, image: bool) -> Change:
    return _SOURCE_CHANGES[labels + 2 * image]


def choose_action(*, source: Change, dataset: Change) -> Action:
    return _ACTIONS[dataset][_SOURCE_CHANGES.index(source)]
