import pytest
from labelme_samples import BOLT, list_images, read_class_names, run_cli, write_labelled_photo

import datatools
from datatools.core.shell_quoting import quote_argument


def test_class_spelling_is_compared_with_existing_dataset(tmp_path):
    write_labelled_photo(tmp_path / "first/a.jpg", [("crack", *BOLT[1:])])
    for name in "bc":
        write_labelled_photo(tmp_path / f"second/{name}.jpg", [("Crack", *BOLT[1:])])
    datatools.convert(tmp_path / "first", tmp_path / "out")
    (finding,) = datatools.convert(tmp_path / "second", tmp_path / "out").findings
    assert finding.files == ("b.json", "c.json") and "--rename Crack=crack" in finding.message
    second_result = datatools.convert(tmp_path / "second", tmp_path / "out", rename={"Crack": "crack"})
    assert {finding.severity for finding in second_result.findings} == {"note"}


def test_numbered_classes_sort_as_numbers(tmp_path):
    names = ["2", "10", "D9", "D10", "crack"]
    write_labelled_photo(tmp_path / "in/a.jpg", [(name, *BOLT[1:]) for name in reversed(names)])
    datatools.convert(tmp_path / "in", tmp_path / "out")
    assert read_class_names(tmp_path / "out") == names


@pytest.mark.slow
def test_findings_print_one_line_per_kind_and_remedy(tmp_path):
    for index in range(30):
        write_labelled_photo(tmp_path / f"in/p{index}.jpg", [("bolt", 10, 8, 120 + index, 24)])
    for name in ("Bolt", "bolts"):
        write_labelled_photo(tmp_path / f"in/{name}.jpg", [(name, *BOLT[1:])])
    lines = run_cli("convert", "in", "out", cwd=tmp_path).stdout.splitlines()
    (clipped,) = (line for line in lines if "past the edge" in line)
    assert "30 findings in 30 files" in clipped and len(lines) < 20
    assert all(any(f"--rename {old}=bolt" in line for line in lines) for old in ("Bolt", "bolts"))


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (r"runs\a=b", r"runs\a=b"),
        ("my set's & more", '"my set\'s & more"'),
        ("my set\\", '"my set\\\\"'),
        ('6" pipe', '"6"" pipe"'),
        ("%PATH% x", '^%"PATH"^%" x"'),
    ],
)
def test_arguments_are_quoted_for_windows_cmd(argument, expected):
    assert quote_argument(argument, windows=True) == expected


def test_windows_reserved_names_are_escaped(tmp_path):
    for index, name in enumerate(("aux", "COM1.left", "auxiliary")):
        write_labelled_photo(tmp_path / f"in/{name}.jpg", seed=index + 1)
    datatools.convert(tmp_path / "in", tmp_path / "out")
    assert list_images(tmp_path / "out").keys() == {"aux_", "COM1_.left", "auxiliary"}
