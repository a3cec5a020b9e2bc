"""A hop on the way to a real server, at which a test can lose a request or its reply."""

import http.client
from urllib.parse import urlsplit

from .backend import drop, reply


def relay_to(url, then=None):
    """A behaviour for `Backend`. With `then`, that replaces the server's reply, which is lost."""

    def forward(handler, seen):
        connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
        try:
            connection.request(seen.method, seen.target, seen.body, seen.headers)
            response = connection.getresponse()
            content, etag = response.read(), response.getheader("etag")
        except OSError:
            drop(handler, seen)
            return
        finally:
            connection.close()
        (then or reply(content, response.status, response.getheader("content-type"), etag=etag))(
            handler, seen
        )

    return forward
