"""HTTP tests of the review server, without a browser."""

import json
import shutil
import signal
import subprocess
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from labelme_samples import CLI_COMMAND, list_images, make_image
from repository_paths import FIXTURES

import datatools
from datatools import UsageError

pytestmark = pytest.mark.slow


def send_request(url, body=None, **headers):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=60)
    method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
    connection.request(method, f"{parts.path}?{parts.query}", data, headers)
    with connection.getresponse() as response:
        content = response.read()
    connection.close()
    is_json = response.headers["content-type"] == "application/json"
    return response.status, json.loads(content) if is_json else content


def test_server_rejects_unauthorized_and_invalid_requests(dataset_root, tmp_path):
    make_image("private").save(tmp_path / "private.jpg")
    list_images(dataset_root)["p002"].unlink()
    (dataset_root / "images/all/p002.jpg").symlink_to(tmp_path / "private.jpg")
    with datatools.review(dataset_root) as server:
        host = urlsplit(server.url).netloc
        drop_request = (f"{server.url}api/change", {"edits": [{"photo": 1, "drop": True}]})
        assert host.startswith("127.0.0.1:")
        assert send_request(server.url, Origin=f"http://{host}")[0] == 200
        for response in (
            send_request(f"http://{host}/"),
            send_request(f"http://{host}/wrong/api/status"),
            send_request(server.url, Host="example.com"),
            send_request(*drop_request, Origin="http://example.com"),
            send_request(*drop_request, Origin="http://127.0.0.1:1"),
        ):
            assert response[0] == 403
        assert send_request(drop_request[0])[0] == 405 and "p000" in list_images(dataset_root)

        assert send_request(f"{server.url}pictures/photos/2/x")[1] == list_images(dataset_root)["p001"].read_bytes()
        for path in ("pictures/photos/3/x", "pictures/photos/0/x", "../server.py", "data.yaml"):
            assert send_request(server.url + path)[0] == 404
        for path in ("api/grid?size=big", "api/grid?start=-1", "pictures/photos/2/x?side=99999"):
            assert send_request(server.url + path)[0] == 400
        assert send_request(drop_request[0], {"edits": [{"photo": 99, "drop": True}]})[0] == 409
        assert send_request(f"{server.url}api/undo", {"number": 1})[0] == 409


def test_format_1_dataset_is_listed_and_edited(tmp_path):
    dataset_root = shutil.copytree(FIXTURES / "dataset_v1", tmp_path / "out")
    with datatools.open_dataset(dataset_root) as opened:
        photo_count = len(opened.dataset.photos().samples)
    with datatools.review(data=dataset_root) as server:
        while (checks := send_request(f"{server.url}api/status")[1]["checks"])["title"]:
            time.sleep(0.1)
        assert not checks["problem"] and send_request(f"{server.url}api/grid")[1]["total"] == photo_count
        assert send_request(f"{server.url}api/change", {"edits": [{"photo": 1, "drop": True}]})[0] == 200
        assert send_request(f"{server.url}api/grid")[1]["total"] == photo_count - 1


def test_command_prints_its_url_and_exits_on_sigint(dataset_root):
    with subprocess.Popen(
        [*CLI_COMMAND, "review", "--json"],
        cwd=dataset_root,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert send_request(f"{url}api/status")[1]["classes"] == ["bolt", "nut"]
            with pytest.raises(UsageError, match="cannot be used"):
                datatools.review(data=dataset_root, port=urlsplit(url).port)
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def test_invalid_prelabel_directory_raises_usage_error(dataset_root, tmp_path):
    (tmp_path / "empty").mkdir()
    for directory, message in (("nowhere", "is not a directory"), ("empty", "contains no photo")):
        with pytest.raises(UsageError, match=message):
            datatools.review(tmp_path / directory, dataset_root)
