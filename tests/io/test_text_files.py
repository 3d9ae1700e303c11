import pytest

from datatools.core.errors import FileError
from datatools.core.name_similarity import check_spelling
from datatools.io.files import read_json
from datatools.io.yaml_files import read_yaml

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize("text", [ALIAS_BOMB, "[" * 5000, "a: &a [*a]", "#" * (2 << 20)], ids=range(4))
def test_yaml_over_the_limits_is_rejected(tmp_path, text):
    (tmp_path / "big.yaml").write_bytes(text.encode())
    with pytest.raises(FileError, match=r"big\.yaml.*limit"):
        read_yaml(tmp_path / "big.yaml")


def test_json_over_the_limits_is_rejected(tmp_path):
    path = tmp_path / "big.json"
    path.write_bytes(b"[" * 1_000_000)
    with pytest.raises(FileError, match="nested"):
        read_json(path, list)
    with path.open("wb") as file:
        file.truncate(2 << 30)
    with pytest.raises(FileError, match="limit"):
        read_json(path, list)


@pytest.mark.parametrize(
    ("first", "second", "is_similar"),
    [
        ("dampens", "dampness", True),
        ("Bolt", "bolt", True),
        ("rust stain", "rust_stain", True),
        ("crack", "cracks", True),
        ("efflorescence", "eflorescence", True),
        ("spalling", "scaling", False),
        ("L-R-20", "L-R-22", False),
        ("B-R", "T-R", False),
        ("metal_junction_box", "plastic_junction_box", False),
        ("1.5", "15", False),
    ],
)
def test_similar_class_names_are_detected(first, second, is_similar):
    assert bool(list(check_spelling({first: ["a"], second: ["b", "c"]}))) == is_similar
