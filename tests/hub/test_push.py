import io
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet
import pytest
from format_samples import NAMES, YOLO_ROW, assert_datasets_equal, make_image_bytes, make_random_dataset, write_files
from labelme_samples import snapshot_files
from loopback_hub import Repo
from PIL import ExifTags, Image

import datatools
from datatools.formats.export import write_format
from datatools.hub.metadata_removal import strip_metadata
from datatools.io import images

pytestmark = pytest.mark.slow


@pytest.fixture
def dataset_root(tmp_path):
    (tmp_path / "labelme").mkdir()
    write_format(make_random_dataset(tmp_path / "photos", 0), tmp_path / "labelme", "labelme")
    return datatools.convert(tmp_path / "labelme", tmp_path / "data").out


def test_push_pull_round_trip(hub, dataset_root):
    datatools.augment(data=dataset_root, factor=2)
    assert datatools.push("me/slabs", data=dataset_root).private and hub.repos["me/slabs"].private
    assert not [f for f in datatools.pull("me/slabs").findings if f.severity != "note"]
    with datatools.open_dataset(dataset_root) as pushed, datatools.open_dataset("slabs") as pulled:
        assert_datasets_equal(pushed.dataset, pulled.dataset)
        assert snapshot_files(Path("slabs/labels")) == snapshot_files(dataset_root / "labels")
        assert pulled.settings.augment == pushed.settings.augment
        outlines = [{s.name: (s.origin, s.outlines()) for s in o.dataset.samples} for o in (pushed, pulled)]
        assert outlines[0] == outlines[1]


def test_round_trip_preserves_tiles(hub, dataset_root):
    tiled = datatools.tile(dataset_root, size=64, overlap=0.1)
    datatools.push("me/slabs", data=dataset_root)
    assert datatools.pull("me/slabs").holdings.tiles == tiled.tiles > 0
    retiled = datatools.tile("slabs")
    assert (retiled.settings, retiled.made) == (tiled.settings, 0)


def test_round_trip_preserves_an_unsplit_dataset(hub, tmp_path):
    datatools.push("me/slabs", data=write_files(tmp_path / "in", {"a.jpg": None, "a.txt": YOLO_ROW}))
    datatools.pull("me/slabs")
    with datatools.open_dataset("slabs") as pulled:
        assert pulled.dataset.splits == ("all",)


def test_datasets_library_loads_the_shards(hub, dataset_root, tmp_path, monkeypatch):
    datatools.push("me/slabs", data=dataset_root)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    directory = write_files(tmp_path / "copy", hub.repos["me/slabs"].files)
    loaded = datasets.load_dataset(str(directory), cache_dir=str(tmp_path / "arrow"))
    assert loaded.num_rows == {"train": 3, "validation": 1, "test": 1}
    assert tuple(loaded["test"].features["objects"]["category"].feature.names) == NAMES
    with datatools.open_dataset(dataset_root) as opened:
        (sample,), row = opened.dataset.subset("test").samples, loaded["test"][0]
    assert row["image"].size == (sample.width, sample.height)
    x1, y1, x2, y2 = sample.xyxy[0]
    assert row["objects"]["bbox"][0] == pytest.approx([x1, y1, x2 - x1, y2 - y1], abs=0.01)
    card = (directory / "README.md").read_text("utf-8")
    assert "xywh" in card and "| train | 3 | 3 | 1 | 12 |" in card and "<crack>" not in card


def test_public_push_requires_the_flag_and_deletes_stale_shards(hub, dataset_root):
    old = {"data/train-00000-of-00009.parquet": b"old", "LICENSE": b"MIT"}
    repo = hub.repos["me/slabs"] = Repo(dict(old))
    with pytest.raises(datatools.DatatoolsError, match="--public"):
        datatools.push("me/slabs", data=dataset_root)
    assert repo.files == old and not hub.large_files
    assert not datatools.push("me/slabs", data=dataset_root, public=True).private
    assert repo.files.keys() & old.keys() == {"LICENSE"}


def test_read_only_token_is_reported(hub, dataset_root):
    hub.injected_error = ("/repos/create", 403, "")
    with pytest.raises(datatools.DatatoolsError, match="may not write"):
        datatools.push("me/slabs", data=dataset_root)


def encode_image_with_gps(image_format, **options):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: "SECRET PLACE"}
    image, stream = Image.open(io.BytesIO(make_image_bytes())), io.BytesIO()
    if image_format == "MPO":
        options = {"save_all": True, "append_images": [image.copy()]}
    image.save(stream, image_format, exif=exif.tobytes(), xmp=b"<x>SECRET</x>", comment=b"SECRET", **options)
    assert b"SECRET PLACE" in stream.getvalue()
    return stream.getvalue()


@pytest.mark.parametrize(
    ("image_format", "options"),
    [
        *((kind, {}) for kind in ("JPEG", "MPO", "PNG", "WEBP", "TIFF")),
        ("JPEG", {"progressive": True}),
        ("JPEG", {"restart_marker_blocks": 2}),
    ],
)
def test_strip_metadata_preserves_pixels(image_format, options):
    data = encode_image_with_gps(image_format, **options)
    stripped, _ = strip_metadata(data, ".x")
    assert b"SECRET" not in stripped and not Image.open(io.BytesIO(stripped)).getexif()
    assert np.array_equal(images.decode_image(stripped), images.decode_image(data))


def test_push_uploads_no_gps_data_or_local_path(hub, tmp_path):
    write_files(tmp_path / "private-folder/images", {"a.jpg": encode_image_with_gps("JPEG")})
    write_files(tmp_path / "private-folder/labels", {"a.txt": YOLO_ROW})
    write_files(tmp_path, {"cfg/data.yaml": f"train: {tmp_path}/private-folder/images\nnames: [a]"})
    datatools.convert("cfg/data.yaml", "data")
    datatools.push("me/slabs", data="data")
    sent = repr(hub.requests) + repr(hub.repos["me/slabs"].files["README.md"])
    for shard in hub.large_files.values():
        table = pyarrow.parquet.read_table(io.BytesIO(shard))
        sent += repr((table.to_pylist(), table.schema.metadata))
    assert "a.jpg" in sent
    assert not [word for word in ("SECRET", "private-folder", tmp_path.name) if word in sent]
