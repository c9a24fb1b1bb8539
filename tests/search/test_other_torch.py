"""Which torch is named when torch itself has dropped what a package uses."""

import json
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

RELEASE_DAYS = {"torchvision-0.16.2": "2023-12-14", "app-1": "2024-01-05", "torchvision-0.20.1": "2024-10-29"}


class DatedIndex(SimpleHTTPRequestHandler):
    """Only an index's JSON form tells when a file was uploaded."""

    def do_GET(self):
        if not self.path.startswith("/simple/"):
            super().do_GET()
            return
        wheels = {f"{release}-py3-none-any.whl": day for release, day in RELEASE_DAYS.items()}
        files = [
            {"filename": wheel, "url": f"/{wheel}", "hashes": {}, "upload-time": f"{day}T12:00:00Z"}
            for wheel, day in wheels.items()
            if wheel.startswith(self.path.split("/")[2])
        ]
        self.send_response(200)
        self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps({"files": files}).encode())


@pytest.fixture
def dated_index(shop):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(DatedIndex, directory=shop.wheels)) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/simple"
        server.shutdown()


def test_it_is_the_torch_of_that_packages_day(shop, dated_index):
    shop.environment.add_torch("2.5.1+cpu")
    for release in RELEASE_DAYS:
        shop.publish(release, "import torch.dropped" if release == "app-1" else "")
    shop.install("app")
    shop.write("dated.toml", f"index-url = '{dated_index}'\nno-cache = true")
    result = shop.fix("--trial", "--ignore", "package-shadowed", env={"UV_CONFIG_FILE": "dated.toml"})
    assert result.json["commands"] == []
    assert result.json["left"][0]["fixes"][1]["summary"] == (
        "use another torch, which was not tried: torch 2.1.2, with torchvision 0.16.2, was current when app 1 came out"
    )
