"""The service's pages in Chromium, at the size of a phone."""

import pytest
from selenium.webdriver.common.by import By

from tests.pipeline.serving.conftest import MARKUP
from tests.support.browser import chromium
from tests.support.helpers import wait_until

pytestmark = pytest.mark.slow

PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    with chromium(**PHONE) as browser:
        yield browser


def text_of(element, selector):
    return element.find_element(By.CSS_SELECTOR, selector).get_property("textContent")


def answers_to(browser, question):
    """Asks, and takes the model's guesses if it finds no answer."""
    browser.find_element(By.ID, "question").send_keys(f"{question}\n")
    wait_until(lambda: "answer" in text_of(browser, "#status"), seconds=30)
    if (guess := browser.find_element(By.ID, "guess")).is_displayed():
        guess.click()
    return wait_until(lambda: browser.find_elements(By.CSS_SELECTOR, "#answers li"), seconds=30)


def assert_stands_alone(browser, port):
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")
    assert {name.startswith(f"http://127.0.0.1:{port}/") for name in loaded} == {True}
    assert browser.get_log("browser") == []


def test_answers_are_marked_in_their_passages_with_source_and_confidence(browser, port, answerer, folder):
    browser.get(f"http://127.0.0.1:{port}")
    wait_until(lambda: text_of(browser, "h1") == "Ask 2 documents", seconds=30)
    assert not browser.find_element(By.ID, "context").is_displayed()
    expected = answerer.ask("Who?", folder) or answerer.ask("Who?", folder, threshold=0)
    shown = {
        "kettle.pdf": ("kettle.pdf, page 2", "The kettle is under warranty for two years."),
        "<i>notes.txt": ("<i>notes.txt", MARKUP),
    }
    for item, answer in zip(answers_to(browser, "Who?"), expected, strict=True):
        assert text_of(item, "h2") == text_of(item, "mark") == answer.answer
        assert (text_of(item, ".source"), text_of(item, "blockquote")) == shown[answer.document]
        assert text_of(item, ".confidence") == f"Confidence {answer.confidence:.0%}"
    assert_stands_alone(browser, port)


def test_pasted_text_stays_text_and_fits_the_screen(browser, port_without_documents):
    browser.get(f"http://127.0.0.1:{port_without_documents}")
    wait_until(browser.find_element(By.ID, "context").is_displayed, seconds=30)
    browser.execute_script("document.getElementById('context').value = arguments[0]", MARKUP)
    for item in answers_to(browser, "Who?"):
        assert (text_of(item, "mark"), text_of(item, "blockquote")) == (text_of(item, "h2"), MARKUP)
    assert browser.find_elements(By.CSS_SELECTOR, "img, b") == []
    assert browser.execute_script("return document.documentElement.scrollWidth") == PHONE["width"]
    assert_stands_alone(browser, port_without_documents)


def test_the_api_page_lists_the_routes(browser, port):
    browser.get(f"http://127.0.0.1:{port}/docs")
    routes = wait_until(lambda: browser.find_elements(By.CLASS_NAME, "opblock-summary-path"), seconds=60)
    assert {each.get_attribute("data-path") for each in routes} == {"/", "/answer", "/ask", "/health"}
    assert_stands_alone(browser, port)
