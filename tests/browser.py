"""A report as a real browser shows and prints it."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image


def _chromium(page, folder, *actions):
    """The page is copied away first, so that it can draw on no other file."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("no Chromium on PATH")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={folder / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    alone = shutil.copy(page, folder / "alone.html")
    return subprocess.run([browser, *flags, *actions, f"file://{alone}"], capture_output=True, text=True, timeout=90)


def browse(page, folder):
    """The document as a browser has built it, and a picture of it."""
    done = _chromium(page, folder, "--window-size=1000,3200", f"--screenshot={folder / 'page.png'}", "--dump-dom")
    return done.stdout, np.asarray(Image.open(folder / "page.png").convert("RGB"))


def printed(page, folder):
    """The text of each printed sheet."""
    if shutil.which("pdftotext") is None:
        pytest.skip("no pdftotext on PATH")
    _chromium(page, folder, "--no-pdf-header-footer", f"--print-to-pdf={folder / 'page.pdf'}")
    done = subprocess.run(
        ["pdftotext", "-layout", folder / "page.pdf", "-"], capture_output=True, text=True, check=True
    )
    return [" ".join(sheet.split()) for sheet in done.stdout.split("\f")[:-1]]
