"""Under default settings, nothing asks for any address."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT, loopback_only

PYTHON = shlex.quote(sys.executable)


@pytest.fixture
def addresses_asked(tmp_path):
    if not (shutil.which("strace") or os.environ.get("CI")):
        pytest.skip("needs strace")
    # Libraries keep quiet where they see CI, and a user has none of these set.
    unset = ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME", "CI", "GITHUB_ACTIONS", "RAY_USAGE_STATS_ENABLED")
    environment = {key: value for key, value in os.environ.items() if key not in unset} | {"HOME": str(tmp_path)}

    def run(script):
        command = [*loopback_only(), sys.executable, ROOT / "tests/programs/watch_network.py", script]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))

    return run


def test_the_watch_sees_a_request_to_its_own_proxy(addresses_asked):
    request = "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9/')"
    through_proxy, connection = addresses_asked(f'{PYTHON} -c "{request}" || true')
    assert through_proxy.startswith("GET http://127.0.0.1:9/")
    assert "127.0.0.1" in connection


def test_onnx_runtime_leaves_no_device_id(addresses_asked, tmp_path):
    assert addresses_asked(f"{PYTHON} -c 'from bevperc import Engine'") == []
    assert not (tmp_path / ".cache/Microsoft").exists()


@pytest.mark.long
def test_the_commands_ask_for_no_address(addresses_asked, tmp_path):
    commands = [
        "demo --frames 4",
        "run demo/sparse4d-demo --recording demo/drive --out plain --render --rerun",
        "run demo/sparse4d-demo --recording demo/drive --out spread --workers 2",
        "eval plain --recording demo/drive",
        "eval plain --against spread",
    ]
    assert addresses_asked("\n".join(f"{PYTHON} -m bevperc {command}" for command in commands)) == []
    assert not (tmp_path / ".cache/Microsoft").exists()
