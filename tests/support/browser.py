"""Chromium for tests, which reaches loopback only."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver

QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run")
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def chromium(**screen):
    """Yields a browser whose screen has these `deviceMetrics`, such as a width and a height."""
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for argument in ("--headless", "--disable-gpu", "--disable-dev-shm-usage", "--disable-quic", LOOPBACK_ONLY, *QUIET):
        options.add_argument(argument)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.add_experimental_option("mobileEmulation", {"deviceMetrics": screen})
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    # With the driver's path given, Selenium downloads nothing and sends no statistics.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
