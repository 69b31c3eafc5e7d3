"""A Chromium of a test's own, apart from the JupyterLab that the Explorer's tests share."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from browser.lab import CHROMIUM_FLAGS, PATIENCE_MS
from playwright.sync_api import sync_playwright


def in_browser(steps, **options):
    """Calls `steps(page)`, in a thread, since one thread can hold only one Playwright."""

    def run():
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
            )
            page = browser.new_page(viewport={"width": 1280, "height": 800}, **options)
            page.set_default_timeout(PATIENCE_MS)
            steps(page)
            browser.close()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(run).result()
