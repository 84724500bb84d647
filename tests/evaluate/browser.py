import shutil
from contextlib import contextmanager

from tests.helpers import lacking


@contextmanager
def chromium():
    """While it is open, this thread has a running event loop, and so cannot call `asyncio.run`."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        lacking("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
