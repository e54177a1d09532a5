"""A page in headless Chromium, at the size of a small laptop's screen."""

import contextlib
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select

_WAIT_UNTIL_SHOWN = """
const check = () => {
  const browser = document.getElementById("browser");
  const isDue = browser && location.hash.includes("problem=");
  isDue && browser.dataset.shown !== location.hash ? setTimeout(check, 5) : arguments[0]();
};
setTimeout(check);
"""


class Page:
    def __init__(self, driver):
        self.driver, self.run = driver, driver.execute_script

    def open(self, path, address=""):
        self.driver.get("about:blank")
        self.driver.get(path.as_uri() + address)
        self.wait()

    def wait(self):
        self.driver.execute_async_script(_WAIT_UNTIL_SHOWN)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def each(self, selector, expression):
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})"
        return self.run(script, selector)

    def texts(self, selector):
        """What a reader sees, without the line breaks that formulas bring."""
        return self.each(selector, "e.innerText.replaceAll('\\n', '')")

    def contents(self, selector):
        return self.each(selector, "e.textContent")

    def boxes(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")

    def are_on_screen(self, selector):
        boxes = self.boxes(selector)
        return boxes and all(
            0 <= box["top"] < box["bottom"] <= 768 and 0 <= box["left"] < box["right"] <= 1366
            for box in boxes
        )

    def click(self, selector):
        self.find(selector).click()
        self.wait()

    def choose(self, selector, value):
        Select(self.find(selector)).select_by_value(value)
        self.wait()

    def type(self, selector, *keys):
        self.find(selector).send_keys(*keys)
        self.wait()


@contextlib.contextmanager
def started():
    if not shutil.which("chromedriver"):
        pytest.skip("needs Chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    for flag in ["--headless", *quiet, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        screen = {"width": 1366, "height": 768, "deviceScaleFactor": 1, "mobile": False}
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        yield Page(driver)
