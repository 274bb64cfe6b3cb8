from pathlib import Path

import pytest

pytest.register_assert_rewrite("candidates", "provider")

from candidates import configuration, settle_all  # noqa: E402
from provider import KEY, Provider  # noqa: E402
from worker import restart  # noqa: E402

CONFIGURATION = Path("/etc/stillmade/worker.toml")


@pytest.fixture(scope="session")
def scripted():
    credential = Path("/etc/credstore/stillmade.model-key")
    credential.parent.mkdir(exist_ok=True)
    credential.write_text(f"\ufeff{KEY}\r\n")
    with Provider() as server:
        yield server
        server.shutdown()


@pytest.fixture
def use(scripted):
    """Changes the settings. The worker restarts only if they are new to it."""

    def apply(more="", **settings):
        if (text := configuration(scripted, more, **settings)) != CONFIGURATION.read_text():
            CONFIGURATION.write_text(text)
            restart()

    return apply


@pytest.fixture
def provider(request, scripted, use):
    """A test that asks for `use` chooses its own settings."""
    if "use" not in request.function.__code__.co_varnames:
        use()
    scripted.reset()
    yield scripted
    settle_all()
    assert scripted.errors == []
