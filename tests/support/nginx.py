"""nginx, listing a folder as JSON and XML: a real service that nobody here wrote."""

import socket
import subprocess
from contextlib import contextmanager

from .backend import free_port, wait_until
from .gateways import program

CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp;
    scgi_temp_path tmp;
    types {{ text/plain txt; image/png png; }}
    server {{
        listen 127.0.0.1:{port};
        location /json/ {{ alias files/; autoindex on; autoindex_format json; }}
        location /xml/ {{ alias files/; autoindex on; autoindex_format xml; }}
    }}
}}
"""


@contextmanager
def nginx(folder):
    """Serves `folder/files`, and gives the URL."""
    port = free_port()
    (folder / "nginx.conf").write_text(CONFIG.format(port=port))

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until(listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
