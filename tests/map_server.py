"""A WMS, XYZ and file server on this machine, whose colours tell where each pixel lies."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import cv2
import numpy as np

_HALF_WORLD = 20_037_508.342789244
_WIDEST_REQUEST = 2048
_CAPABILITIES = """<?xml version="1.0"?>
<WMT_MS_Capabilities version="1.1.1"><Service><Name>OGC:WMS</Name><Title>Ortho</Title></Service>
<Capability><Request><GetMap><Format>image/png</Format><DCPType><HTTP><Get>
<OnlineResource xmlns:xlink="http://www.w3.org/1999/xlink" xlink:href="{}?"/>
</Get></HTTP></DCPType></GetMap></Request>
<Layer><Name>ortho</Name><Title>Ortho</Title><SRS>EPSG:32632</SRS>
<LatLonBoundingBox minx="8" miny="56" maxx="10" maxy="58"/>
<BoundingBox SRS="EPSG:32632" minx="490000" miny="6320000" maxx="510000" maxy="6340000"/>
</Layer></Capability></WMT_MS_Capabilities>"""


def colours(x, y):
    """Red steps eastwards and green northwards, every 20 units."""
    x, y = np.meshgrid(x, y)
    return np.stack([x // 20 % 5 * 50, y // 20 % 5 * 50, np.full_like(x, 9)]).astype(np.uint8)


def _picture(left, bottom, right, top, width, height):
    x = left + (np.arange(width) + 0.5) * (right - left) / width
    y = top - (np.arange(height) + 0.5) * (top - bottom) / height
    return cv2.imencode(".png", colours(x, y)[::-1].transpose(1, 2, 0))[1].tobytes()


class _Handler(BaseHTTPRequestHandler):
    """Under /broken, requests for pixels fail. Under /refusing, they get a WMS's excuse."""

    def do_GET(self):
        url = urlsplit(self.path)
        query = {key.upper(): value for key, value in parse_qsl(url.query)}
        if query.get("REQUEST") == "GetCapabilities":
            address = f"http://{self.headers['Host']}{url.path}"
            self._answer(_CAPABILITIES.format(address).encode(), "text/xml")
        elif url.path.startswith("/broken"):
            self.send_error(500)
        elif url.path.startswith("/refusing"):
            self._answer(b"<ServiceExceptionReport/>", "application/vnd.ogc.se_xml")
        elif query.get("REQUEST") == "GetMap":
            size = int(query["WIDTH"]), int(query["HEIGHT"])
            assert max(size) <= _WIDEST_REQUEST
            self._answer(_picture(*map(float, query["BBOX"].split(",")), *size), "image/png")
        elif tile := re.fullmatch(r"/xyz/(\d+)/(\d+)/(\d+)", url.path):
            zoom, column, row = map(int, tile.groups())
            side = 2 * _HALF_WORLD / 2**zoom
            left, top = column * side - _HALF_WORLD, _HALF_WORLD - row * side
            self._answer(_picture(left, top - side, left + side, top, 256, 256), "image/png")
        elif url.path == "/image.tif":
            self._send_part(self.server.image.read_bytes())
        else:
            self.send_error(404)

    do_HEAD = do_GET

    def _send_part(self, content):
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            first, last = int(span[1]), min(int(span[2]), len(content) - 1)
            self._answer(content[first : last + 1], span=f"bytes {first}-{last}/{len(content)}")
        else:
            self._answer(content)

    def _answer(self, content, kind="image/tiff", span=None):
        self.send_response(206 if span else 200)
        headers = {"Content-Type": kind, "Content-Length": len(content), "Content-Range": span}
        for name, value in headers.items():
            if value:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serving(image: Path):
    """Gives its address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.image = image
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
