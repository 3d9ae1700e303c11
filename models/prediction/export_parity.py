"""Compares the outputs of an export with those of its source model."""

from pathlib import Path

import numpy as np

from datatools.core.errors import DatatoolsError
from datatools.models.prediction import runtimes
from datatools.models.prediction.export_metadata import ExportMetadata
from datatools.models.prediction.preprocessing import MAX_STRIDE
from datatools.models.prediction.tolerance import Difference, compare_outputs, create_test_input


class ParityError(DatatoolsError):
    pass


def check_export_parity(source: Path, export: Path, metadata: ExportMetadata, device: runtimes.Device) -> Difference:
    """Compare outputs on a non-square test image, at three sizes for a dynamic export.

    An int8 export is measured but never rejected here: its score on val decides.
    """
    width, height = metadata.size
    sizes = [metadata.size]
    if metadata.dynamic:
        sizes += [(width, height + MAX_STRIDE), (width + MAX_STRIDE, height)]
    expected = runtimes.start_runtime(source, metadata, metadata.size, "cpu")
    actual = runtimes.start_runtime(export, metadata, metadata.size, device)
    errors = [np.abs(actual(x) - expected(x)) for x in map(create_test_input, sizes)]
    max_difference, is_within_limits = compare_outputs(errors, metadata.card.task, metadata.half)
    if not (is_within_limits or metadata.int8):
        raise ParityError(
            f"The export differs from {source} by up to {max_difference.boxes:.2f} px and"
            f" {max_difference.scores:.4f} in score, so it was discarded. Try --static or another"
            " --format, or omit --half."
        )
    return max_difference
