"""A camera on loopback, which asks for a password and sends one MPEG-TS file over RTP."""

import base64
import re
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress

_DESCRIPTION = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\nm=video 0 RTP/AVP 33\r\n"
_PAYLOAD_BYTES = 7 * 188


class _Session(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as self.datagrams:
            self.datagrams.bind(("127.0.0.1", 0))
            while request := self.request_text():
                if self.answer(request) == "PLAY":
                    self.play()
                    return

    def request_text(self):
        lines = []
        while line := self.rfile.readline().decode().strip():
            lines.append(line)
        return "\n".join(lines)

    def answer(self, request):
        method = request.split()[0]
        status = "200 OK"
        headers = [re.search(r"CSeq: \d+", request)[0], "Session: 1"]
        body = ""
        if f"Basic {base64.b64encode(self.server.login.encode()).decode()}" not in request:
            status = "401 Unauthorized"
            headers.append('WWW-Authenticate: Basic realm="camera"')
        elif method == "DESCRIBE":
            body = _DESCRIPTION
        elif method == "SETUP":
            self.transport = re.search(r"Transport: .*", request)[0]
            self.server.asked_for.append("tcp" if "/TCP" in self.transport else "udp")
            if self.server.asked_for[-1] not in self.server.offers:
                status = "461 Unsupported Transport"
            headers.append(self.transport)
        head = "\r\n".join([f"RTSP/1.0 {status}", *headers, f"Content-Length: {len(body)}"])
        self.wfile.write(f"{head}\r\n\r\n{body}".encode())
        return method

    def play(self):
        data = self.server.data
        for number, start in enumerate(range(0, len(data), _PAYLOAD_BYTES)):
            packet = struct.pack(">BBHII", 0x80, 33, number, 0, 1) + data[start : start + _PAYLOAD_BYTES]
            if "/TCP" in self.transport:
                self.wfile.write(b"$\0" + struct.pack(">H", len(packet)) + packet)
            elif not self.server.drops_udp:
                self.datagrams.sendto(packet, ("127.0.0.1", int(re.search(r"client_port=(\d+)", self.transport)[1])))
        self.request_text()  # the client's goodbye


@contextmanager
def rtsp_camera(video, login, offers, drops_udp):
    """`drops_udp` stands for a firewall: the camera agrees to UDP, and nothing arrives."""
    with socketserver.TCPServer(("127.0.0.1", 0), _Session) as server:
        vars(server).update(data=video.read_bytes(), login=login, offers=offers, drops_udp=drops_udp, asked_for=[])
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield server
