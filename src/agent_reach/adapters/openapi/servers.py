"""Where the document says that its operations are served."""

import re
from urllib.parse import urljoin, urlsplit

from ...config.source import SpecError
from ..described.origins import is_url
from ..http.settings import check_url
from .document import Document
from .loose import Json, listing, mapping, text, texts


def server_of(document: Document, *owners: Json) -> str:
    """The first server of the innermost owner that names any. Only a path, if no host is known."""
    fetched_from = urlsplit(document.uri if is_url(document.uri) else "")
    if document.is_swagger:
        root = document.root
        host = re.sub(r"^https?://", "", text(root.get("host"))).rstrip("/") or fetched_from.netloc
        schemes = next(filter(None, (texts(o.get("schemes")) for o in owners)), [fetched_from.scheme])
        same_host = host == fetched_from.netloc and fetched_from.scheme in schemes
        scheme = "http" if "http" in schemes and "https" not in schemes else "https"
        base = "/" + text(root.get("basePath")).strip("/")
        written = [f"{fetched_from.scheme if same_host else scheme}://{host}{base}" if host else base]
    else:
        servers = next(filter(None, (listing(owner.get("servers")) for owner in owners)), ["/"])
        written = [_with_defaults(server) for server in servers]
    for url in written:
        try:
            absolute = urljoin(document.uri, url) if fetched_from.netloc else re.sub("^//", "https://", url)
            check_url(absolute)
        except (SpecError, ValueError):
            continue
        return absolute.rstrip("/")
    return written[0].rstrip("/") if re.fullmatch(r"/(?!/)[^{}]*", written[0]) else ""


def _with_defaults(server: object) -> str:
    variables = mapping(mapping(server).get("variables"))

    def default(match: re.Match[str]) -> str:
        variable = mapping(variables.get(match[1]))
        values = listing(variable.get("default")) or listing(variable.get("enum"))
        return text(values[0]) if values else match[0]

    return re.sub(r"\{([^{}]+)\}", default, text(mapping(server).get("url") or server))


def split(server: str) -> tuple[str, str]:
    """The origin, which is empty if no host is known, and the base path."""
    path = urlsplit(server).path
    return server.removesuffix(path), path
