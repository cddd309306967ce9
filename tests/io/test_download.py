import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import reelwright as rw
from reelwright.io.download import cached_download


class CutShort(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "100")
        self.end_headers()
        self.wfile.write(b"the first labels")


def test_a_download_that_is_cut_short_fails_and_is_not_kept(monkeypatch, tmp_path):
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path))
    with HTTPServer(("127.0.0.1", 0), CutShort) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/labels.txt"
        with pytest.raises(rw.ReelwrightError, match=r"labels\.txt failed"):
            cached_download(url, Path.read_text, "weights", lambda url, error: rw.ReelwrightError(f"{url} failed"))
    assert not list((tmp_path / "weights").iterdir())
