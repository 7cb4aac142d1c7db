"""An HTTP server on loopback that serves tiles of the `synthetic_maps` pattern."""

import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from helpers.synthetic_maps import render_tile

API_KEY = "s3cr3t-k3y"


def render_xyz_tile(path, **options):
    """Render the tile for a request path that ends in /z/x/y."""
    return render_tile(*map(int, path.split("?")[0].split("/")[-3:]), **options)


class FakeTileServer(HTTPServer):
    """Record each request, and respond with `get_response(path)`: a body, or a (status, headers) pair."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.request_paths, self.request_times_s = [], []
        self.user_agent = None
        self.get_response = render_xyz_tile
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_paths.append(self.path)
        self.server.request_times_s.append(time.monotonic())
        self.server.user_agent = self.headers["User-Agent"]
        response = self.server.get_response(self.path)
        body, (status, headers) = (response, (200, {})) if isinstance(response, bytes) else (b"", response)
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
