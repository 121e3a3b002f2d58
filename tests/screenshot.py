"""Retake docs/chat.png with the starter: python tests/screenshot.py"""

from browser import chromium
from live_server import live_server

import sai

if __name__ == "__main__":
    with live_server(*sai.load(), name="sai-starter") as server, chromium() as browser:
        page = browser.new_page(viewport={"width": 760, "height": 560})
        page.goto(server.url)
        page.fill("#question", "Hà Nội là gì?")
        page.keyboard.press("Enter")
        page.click(".assistant summary", timeout=120_000)
        page.evaluate("document.getElementById('log').scrollTop = 0")
        page.screenshot(path=sai.STARTER / "docs" / "chat.png")
