import io
import shutil
import tarfile
import zipfile

import py7zr
import pytest
from coco_voc_samples import make_coco
from format_samples import YOLO_ROW, read_dataset, write_files

import datatools
from datatools.io import archives


def create_archive(path, files):
    if path.suffix == ".tgz":
        with tarfile.open(path, "w:gz") as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    else:
        with py7zr.SevenZipFile(path, "w") as archive:
            for name, data in files.items():
                archive.writestr(data, "x")
                archive.header.files_info.files[-1]["filename"] = name  # py7zr would refuse some
    return path


def read_files(directory):
    return {p.relative_to(directory).as_posix(): p.read_bytes() for p in directory.rglob("*") if p.is_file()}


@pytest.mark.parametrize("suffix", [".zip", ".tgz", ".7z"])
class TestEachArchiveFormat:
    def test_converts_like_the_unpacked_directory(self, tmp_path, suffix):
        files = {"集/images/a.jpg": None, "集/labels/a.txt": YOLO_ROW, "集/images/b.jpg": None, "集/labels/b.txt": ""}
        archive = create_archive(tmp_path / f"set{suffix}", read_files(write_files(tmp_path / "set", files)))
        datatools.convert(archive, tmp_path / "one")
        datatools.convert(tmp_path / "set", tmp_path / "two")
        for part in ("images", "labels"):
            assert len(read_files(tmp_path / "one" / part)) == 2
            assert read_files(tmp_path / "one" / part) == read_files(tmp_path / "two" / part)

    def test_oversized_archive_is_rejected_before_unpacking(self, tmp_path, suffix, monkeypatch):
        archive = create_archive(tmp_path / f"set{suffix}", {"a": b"x" * 600, "b": b"x" * 600})
        usage = shutil.disk_usage(tmp_path)._replace(free=1000)
        with monkeypatch.context() as patch, pytest.raises(datatools.DatatoolsError, match="free"):
            patch.setattr(shutil, "disk_usage", lambda path: usage)
            archives.extract_archive(archive, tmp_path / "out")
        monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1000)
        with pytest.raises(datatools.DatatoolsError, match="unpacks to over"):
            archives.extract_archive(archive, tmp_path / "out")
        assert not read_files(tmp_path / "out")

    def test_truncated_archive_is_rejected(self, tmp_path, suffix):
        archive = create_archive(tmp_path / f"set{suffix}", {"a": bytes(range(256)) * 9})
        archive.write_bytes(archive.read_bytes()[:-60])
        with pytest.raises(datatools.DatatoolsError, match="corrupt"):
            archives.extract_archive(archive, tmp_path / "out")


@pytest.mark.parametrize("suffix", [".zip", ".tgz", ".7z"])
@pytest.mark.parametrize("name", ["../x", "a/../../x", "..\\x", "{}/x", "C:/x"])
def test_path_traversal_is_rejected(tmp_path, suffix, name):
    archive = create_archive(tmp_path / f"set{suffix}", {"ok": b"1", name.format(tmp_path): b"1"})
    with pytest.raises(datatools.DatatoolsError, match="outside"):
        archives.extract_archive(archive, tmp_path / "out")
    assert read_files(tmp_path).keys() == {archive.name}


def test_symlinks_are_skipped(tmp_path):
    with tarfile.open(tmp_path / "set.tar", "w") as archive:
        link = tarfile.TarInfo("a.jpg")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "set.tar")
        archive.addfile(link)
    archives.extract_archive(tmp_path / "set.tar", tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_encrypted_archive_error_mentions_password(tmp_path):
    with py7zr.SevenZipFile(tmp_path / "set.7z", "w", password="x") as archive:
        archive.writestr(b"1", "a")
    with pytest.raises(datatools.DatatoolsError, match="password"):
        archives.extract_archive(tmp_path / "set.7z", tmp_path / "out")


def test_zip_names_with_undeclared_encoding_are_reported(tmp_path):
    files = read_files(write_files(tmp_path / "set", {"XYZ.jpg": None, "XYZ.txt": YOLO_ROW}))
    archive = create_archive(tmp_path / "set.zip", files)
    archive.write_bytes(archive.read_bytes().replace(b"XYZ.", "集a.".encode("gbk")))
    result = datatools.convert(archive, tmp_path / "out")
    assert result.accounts.shapes.written == 1
    assert [len(f.files) for f in result.findings if f.kind == "garbled-names"] == [2]


def test_macos_zip_names_are_decoded_as_utf8(tmp_path):
    files = read_files(write_files(tmp_path / "set", {"XYZ.jpg": None, "set.json": make_coco(["集.jpg"])}))
    archive = create_archive(tmp_path / "set.zip", files)
    archive.write_bytes(archive.read_bytes().replace(b"XYZ.", "集.".encode()))
    photos, _, findings = read_dataset(archive)
    assert photos.keys() == {"集"} and not findings
