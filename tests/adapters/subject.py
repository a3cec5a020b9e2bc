"""What the contract suite needs of an adapter. Each module in `subjects/` defines one or more of these."""

from contextlib import ExitStack


class Subject:
    """A real backend with one tool, which can be made to end in each of these ways:

    work    takes effect, and answers
    refuse  takes no effect, and says so in the way that the protocol defines as a refusal
    fail    takes effect, then reports an error
    drop    takes effect, then the connection or the process ends without an answer
    hang    takes effect, and never answers
    down    can't be reached or started

    Each test gets a new one. What it enters on `self.stack` ends with the test.
    """

    tool = "up.act"
    lacks = ()  # the ways that this type of backend can't end in; say why beside it

    def __init__(self, folder, request):
        self.folder = folder
        self.fixture = request.getfixturevalue  # for a server that tests share
        self.stack = ExitStack()

    def start(self, keys):
        """Starts the backend, and gives a config in which `tool` has these keys."""
        raise NotImplementedError

    def arrange(self, how):
        """Makes the next calls end in this way, and gives their arguments. The gateway is running."""
        return {"how": how}

    def effects(self):
        """The backend's own count."""
        raise NotImplementedError
