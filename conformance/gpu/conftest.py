"""The GPU targets run on Mesa's lavapipe and on PoCL."""

from collections.abc import Iterator

import pytest


@pytest.fixture(scope="module", autouse=True)
def software_adapters(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Without a session's folder, one of Mesa's layers complains on stderr."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("runtime")))
        patch.setenv("TOSAC_ADAPTER", "software")
        yield
