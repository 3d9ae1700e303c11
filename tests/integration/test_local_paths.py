import pytest
from labelme_samples import BOLT, make_image, write_labelled_photos, write_labelme

import datatools
from datatools.formats.export import WRITERS


@pytest.fixture
def source_with_external_paths(source, tmp_path):
    """Label files that name their photos by absolute paths, and by paths that climb."""
    (directory := tmp_path / "anna's site visit").mkdir()
    for name, image_directory in (("a", str(directory)), ("b", f"../{directory.name}"), ("c", "C:\\Users\\anna")):
        write_labelme(source / f"{name}.json", [BOLT, ("nut", 1, 1, 1.2, 9)], imagePath=f"{image_directory}/{name}.jpg")
        make_image(name).save(directory / f"{name}.jpg")
    return write_labelled_photos(source, 3)


def find_files_containing(directory, *words):
    files = (path for path in directory.rglob("*") if path.is_file())
    return [path.name for path in files if any(w.encode() in path.read_bytes() for w in words)]


@pytest.mark.parametrize("format_name", ["yolo", *WRITERS])
def test_no_dataset_or_export_contains_a_local_path(
    source_with_external_paths, output_directory, tmp_path, format_name
):
    assert datatools.convert(source_with_external_paths, output_directory, to=format_name).images == 5
    assert not find_files_containing(output_directory, tmp_path.name, "anna")


def test_qa_report_contains_no_local_path(source_with_external_paths, output_directory, tmp_path):
    datatools.qa(source_with_external_paths, report=output_directory / "qa.html")
    assert find_files_containing(output_directory, "…/a.jpg") and find_files_containing(output_directory, "…/c.jpg")
    assert not find_files_containing(output_directory, tmp_path.name, "anna")
