import base64
import json
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import msgspec
import numpy as np
import pytest
from inspection_samples import (
    StubPredictor,
    get_verdicts,
    make_box,
    read_csv_rows,
    render_concrete,
    run_inspect,
    save_photo,
)
from labelme_samples import snapshot_files, write_labelme
from PIL import Image
from typer.testing import CliRunner

import datatools
from datatools.cli.app import app
from datatools.imaging.keyframes import write_keyframes

BOX = make_box("box", 100, 100)
SCHEDULE = "part,class,count\na,box,1\nb,box,2\n"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    for seed, name in enumerate("ab"):
        save_photo(tmp_path / f"photos/{name}.png", render_concrete(seed=seed), [BOX])
    (tmp_path / "schedule.csv").write_bytes(SCHEDULE.encode())
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_inspect_cli(*arguments):
    return CliRunner().invoke(app, ["inspect", *arguments], catch_exceptions=False)


def test_tables_json_and_python_agree(workspace):
    cli_result = run_inspect_cli("photos", "out", "--schedule", "schedule.csv", "--json")
    result, printed = run_inspect(workspace, SCHEDULE), json.loads(cli_result.stdout)
    assert cli_result.exit_code == 1
    for key in ("parts", "objects", "photos", "verdicts"):
        assert printed[key] == msgspec.to_builtins(getattr(result, key))
    assert read_csv_rows(workspace / "out/parts.csv") == [
        {"part": "b", "verdict": "fail", "reason": "missing: 1 box (1 found, 2 scheduled)"},
        {"part": "a", "verdict": "pass", "reason": "as scheduled"},
    ]
    row = read_csv_rows(workspace / "out/objects.csv")[0]
    assert list(row) == list(printed["objects"][0])
    assert (row["class"], row["x_px"], row["area_px2"]) == ("box", "100.0", "400.0")
    assert {value for key, value in row.items() if "_mm" in key} == {""}


def test_review_verdict_exits_nonzero_only_with_strict(workspace):
    options = ("photos/a.png", "out", "--schedule", "schedule.csv")
    assert [run_inspect_cli(*options, *flags).exit_code for flags in ((), ("--strict",))] == [0, 1]
    assert run_inspect_cli(*options, "--limit", "box.length").exit_code == 2


def test_schedule_named_parts_csv_is_not_overwritten(workspace):
    (workspace / "schedule.csv").rename("parts.csv")
    assert run_inspect_cli("photos", ".", "--schedule", "parts.csv").exit_code == 2
    assert (workspace / "parts.csv").read_bytes() == SCHEDULE.encode()


def test_variants_of_a_dataset_are_not_inspected(workspace):
    datatools.convert("photos", "data")
    datatools.augment("data")
    result = datatools.inspect("data", "out", schedule="schedule.csv")
    assert result.objects == run_inspect(workspace, SCHEDULE).objects


def test_outputs_escape_names_and_omit_exif_and_paths(tmp_path):
    exif = Image.Exif()
    exif[0x8825] = {1: "N", 27: b"where-it-was-taken"}
    exif[0x0112] = 6
    name, label = "=1+1 <b onclick=x>", "<script>alert(1)</script>"
    (tmp_path / "photos").mkdir()
    Image.fromarray(render_concrete().astype(np.uint8)).save(tmp_path / "photos/x.jpg", exif=exif)
    write_labelme(tmp_path / "photos/x.json", [(label, 10, 300, 60, 390)], (300, 400))
    result = run_inspect(tmp_path, f"part,class,count\nx,{label},1\n{name},a,1", title=label)
    page = result.report.read_bytes().decode()
    assert not re.search("<script|<b onclick|https?://", page) and "&lt;script&gt;" in page
    assert str(tmp_path) not in page
    jpegs = [base64.b64decode(data) for data in re.findall(r"base64,([^\"]+)", page)]
    assert len(jpegs) == 2 and not any(b"Exif" in data for data in jpegs)
    assert cv2.imdecode(np.frombuffer(jpegs[0], np.uint8), 0).shape == (400, 300)
    assert read_csv_rows(result.parts_file)[0]["part"] == f"'{name}"


class PicklingExecutor(ThreadPoolExecutor):
    """Pickles tasks and results, as a cluster does."""

    def submit(self, *call):
        def run_task(function, *arguments):
            return pickle.loads(pickle.dumps(function(*arguments)))

        return super().submit(run_task, *pickle.loads(pickle.dumps(call)))


@pytest.mark.slow
def test_remote_executor_writes_identical_files(workspace):
    run_inspect(workspace, "part,class,x,y,tol\npng,box,9,9,1", mm_per_px=1, part_by="png")
    local_files = snapshot_files(workspace / "out")
    with PicklingExecutor(2) as executor, datatools.run_on(executor):
        run_inspect(workspace, "part,class,x,y,tol\npng,box,9,9,1", mm_per_px=1, part_by="png")
    assert snapshot_files(workspace / "out") == local_files


@pytest.mark.slow
def test_inspecting_labels_needs_no_optional_dependency(workspace):
    code = (
        "import sys; sys.modules.update(torch=None, safetensors=None, matplotlib=None);"
        "import datatools; datatools.marker(); datatools.inspect('photos', 'out', marker=100)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert (workspace / "out/report.html").exists()


def write_video(path, frames):
    path.parent.mkdir(exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (320, 240))
    for frame in frames:
        writer.write(np.dstack([frame.clip(0, 255).astype(np.uint8)] * 3))
    writer.release()
    return path


def apply_motion_blur(frame):
    return cv2.blur(frame, (13, 1))


def test_video_gives_the_sharp_frame_of_each_view(tmp_path):
    first, second = (render_concrete((320, 240), seed, noise_std=12) for seed in (1, 2))
    third = cv2.rectangle(second.copy(), (100, 100), (150, 150), 20, -1)
    frames = [apply_motion_blur(view) for view in (first, second, third) for _ in range(10)]
    frames[4], frames[17], frames[20] = first, second, third
    keyframes = write_keyframes(write_video(tmp_path / "v.avi", frames), tmp_path)
    assert [f.name for f in keyframes.files] == [f"v_00m0{t}00s.jpg" for t in ("0.4", "1.7", "2.0")]
    assert (keyframes.blurred_seconds, keyframes.is_truncated) == ([], False)


def test_sweep_is_covered_by_overlapping_frames(tmp_path):
    wall = render_concrete((1120, 240), noise_std=12)
    video = write_video(tmp_path / "v.avi", (wall[:, x : x + 320] for x in range(0, 800, 10)))
    offsets = [100 * float(file.stem[-7:-1]) for file in write_keyframes(video, tmp_path).files]
    assert len(offsets) <= 14 and np.diff([0, *offsets, 800]).max() <= 0.6 * 320


def test_video_is_one_part_and_a_corrupt_video_is_reported(tmp_path):
    view = render_concrete((320, 240), noise_std=12)
    write_video(tmp_path / "photos/a.avi", [view] * 5)
    video_bytes = write_video(tmp_path / "photos/b.avi", [view] * 60).read_bytes()
    (tmp_path / "photos/b.avi").write_bytes(video_bytes[: len(video_bytes) // 3])
    (tmp_path / "photos/c.mp4").write_bytes(b"no video")
    model = StubPredictor({f"{name}_00m00.000s": [(*BOX, 0.9)] for name in "ab"})
    result = run_inspect(tmp_path, "part,class,count\na,box,1\nb,box,1\nc,box,1", finders=[model])
    assert [verdict for verdict, _ in get_verdicts(result).values()] == ["review", "review", "pass"]
    assert result.objects[0].photo == "a.avi/a_00m00.000s.jpg"
    errors = {f.kind: f.files for f in result.findings if f.severity == "error"}
    assert errors == {"video-cut-short": ("b.avi",), "unreadable-video": ("c.mp4",)}
