import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch

from bevperc.bundle import Bundle
from bevperc.errors import CheckpointError
from bevperc.export import export
from bevperc.export.checkpoint import read_checkpoint
from tests.helpers import TINY_V2, sparse4d_config


@pytest.fixture
def server(v2_bundle, monkeypatch):
    """Serves the small v2 model's weights on the loopback interface, well or badly."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    saved = io.BytesIO()
    torch.save({"state_dict": Bundle(v2_bundle).weights()}, saved)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            body = b"<html>Sign in</html>" if self.path == "/login" else saved.getvalue()
            self.send_response({"/absent": 404, "/moved": 302}.get(self.path.split("?")[0], 200))
            self.send_header("Location", "/model.pth")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:1000] if self.path in ("/cut", "/absent") else body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.long
def test_a_config_downloads_its_checkpoint_once(server, v2_bundle, tmp_path, capsys):
    config = sparse4d_config(TINY_V2, checkpoint=f"{server.url}/moved?key=secret")
    bundle = Bundle(export(config, tmp_path / "bundle"))
    assert "moved" in capsys.readouterr().err  # The progress bar.
    assert not bundle.manifest.random_weights
    assert bundle.manifest.checksums == Bundle(v2_bundle).manifest.checksums
    assert "secret" not in (bundle.folder / "manifest.json").read_text()
    read_checkpoint(config.checkpoint)
    assert server.requests == ["/moved?key=secret", "/model.pth"]


@pytest.mark.parametrize(
    ("path", "message"), [("/absent", "404"), ("/cut", "closed after 1000 of"), ("/login", "is not a checkpoint")]
)
def test_a_failed_download_is_not_cached(server, cache, path, message):
    with pytest.raises(CheckpointError, match=message):
        read_checkpoint(server.url + path)
    assert not [file for file in cache.rglob("*") if file.is_file()]
