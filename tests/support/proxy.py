"""An HTTP proxy on loopback. Whatever name it is asked for, it connects to one local port."""

import base64
from contextlib import suppress

from tests.support.relay import Relay


class Proxy(Relay):
    def __init__(self, port, target, login=None):
        self.asked, self._login, self.status = [], login, 200
        super().__init__(port, target)

    def admits(self, near):
        head = b""
        with suppress(OSError):
            while not head.endswith(b"\r\n\r\n") and (byte := near.recv(1)):
                head += byte
            self.asked.append(head.split(b" HTTP/")[0].decode())
            known = not self._login or base64.b64encode(self._login.encode()) in head
            status = self.status if known else 407
            near.sendall(f"HTTP/1.1 {status} Status\r\n\r\n".encode())
            return status == 200
        return False
