import shutil
import tempfile
import threading
from pathlib import Path

import pytest
from releases import Site


def pytest_sessionstart():
    if not Path("/run/kindlb-install-tests").exists():
        pytest.exit("these tests write to /usr/local/bin; run them with tests/install/run", 2)


@pytest.fixture
def site(tmp_path):
    """Serves the releases 1.0.0 and, as the latest, 1.2.0."""
    with Site(tmp_path / "site") as site:
        site.publish("1.0.0")
        site.publish("1.2.0")
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        yield site
        site.shutdown()


@pytest.fixture
def home():
    """Unlike tmp_path, this folder can be read by other users."""
    folder = Path(tempfile.mkdtemp(prefix="a home "))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)
    Path("/usr/local/bin/kindlb").unlink(missing_ok=True)
