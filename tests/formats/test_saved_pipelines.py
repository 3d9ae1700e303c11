import json

import pytest

from datatools import DatatoolsError
from datatools.augmentation.albumentations_pipeline import read_pipeline


@pytest.mark.parametrize("name", ["PadIfNeeded", "SafeRotate", "RGBShift"])
def test_saved_albumentations_pipeline_is_read_and_validated(tmp_path, monkeypatch, name):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    import albumentations

    path, transform = tmp_path / "pipeline.json", getattr(albumentations, name)()
    albumentations.save(albumentations.Compose([albumentations.OneOf([transform])]), path)
    assert read_pipeline(path) == json.loads(path.read_bytes())
    path.write_text(path.read_text("utf-8").replace(f'"{name}"', f'"{name}", "lmit": 3'), "utf-8")
    with pytest.raises(DatatoolsError, match="lmit"):
        read_pipeline(path)
