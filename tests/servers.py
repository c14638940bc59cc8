"""Small HTTP servers on loopback, which serve a folder as a web server or the Hugging Face Hub would."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class FileServer:
    """Use it in a `with`. It stalls while `answering` is clear, and counts the bytes `sent`."""

    def __init__(self, folder, *, ranges=True):
        self.folder, self.ranges, self.sent = folder, ranges, 0
        self.answering = threading.Event()
        self.answering.set()
        server = self

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                server.answering.wait()
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, body = server.answer(unquote(urlsplit(self.path).path))
                wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
                if wanted and server.ranges and status == 200:
                    status, body = 206, body[int(wanted[1]) : int(wanted[2]) + 1]
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                if self.command != "HEAD":
                    server.sent += len(body)
                    self.wfile.write(body)

            do_GET = do_HEAD = do_POST = respond

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 512

            def handle_error(self, *_):
                """Clients hang up when they give up."""

        self._http = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def answer(self, path):
        file = self.folder / path.lstrip("/")
        return (200, file.read_bytes()) if file.is_file() else (404, b"")

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._http.shutdown()
        self._http.server_close()


class HubServer(FileServer):
    """The folder as the dataset `lab/faces`, with as much of the Hub's API as its file system calls."""

    def answer(self, path):
        if found := re.fullmatch(r"/datasets/lab/faces/resolve/main(/.*)", path):
            return super().answer(found[1])
        if found := re.fullmatch(r"/api/datasets/lab/faces/tree/main/?(.*)", path):
            content = [self._entry(each) for each in (self.folder / found[1]).iterdir()]
        elif path == "/api/datasets/lab/faces/paths-info/main":
            content = [self._entry(each) for each in self.folder.rglob("*")]
        else:
            content = {"id": "lab/faces", "sha": "0" * 40}
        return 200, json.dumps(content).encode()

    def _entry(self, path):
        kind = "file" if path.is_file() else "directory"
        return {"type": kind, "path": str(path.relative_to(self.folder)), "size": path.stat().st_size, "oid": "0" * 40}
