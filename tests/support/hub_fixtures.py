import os
import socket

import pytest
from huggingface_hub import close_session, constants
from loopback_hub import is_hub_setting, serve_mock_hub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mock Hub. The client reads the environment at import, so its constants are patched."""
    original_getaddrinfo = socket.getaddrinfo

    def resolve_loopback_only(host, *args, **kwargs):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return original_getaddrinfo(host, *args, **kwargs)

    with serve_mock_hub() as server:
        monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
        for name in filter(is_hub_setting, list(os.environ)):
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_TOKEN", "hf_test")
        monkeypatch.chdir(tmp_path)
        settings = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(
                constants.ENDPOINT, server.url
            ),
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_CACHE": str(tmp_path / "hf/hub"),
            "HF_TOKEN_PATH": str(tmp_path / "hf/token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        close_session()
        yield server
        close_session()
