"""Using the viewer's page."""

import re
from pathlib import Path

from playwright.sync_api import expect

from tests.viewer import toy

TOY = (Path(toy.__file__), "--agents-from", Path(toy.__file__))


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def set_field(page, name, value):
    page.locator(f"[name={name}]").fill(str(value))
    page.keyboard.press("Enter")


def expect_step(page, step, length=r"[\d,]+"):
    expect(page.locator("#position")).to_have_text(
        re.compile(f"^Step {step}{f' of {length}' if length else ''}$")
    )


def set_top_speed(page):
    page.get_by_label("Speed").fill(page.get_by_label("Speed").get_attribute("max"))


def play_to_end(page):
    set_top_speed(page)
    press(page, "Start")
    expect(page.locator("#start")).to_have_text("Restart")


def scores(page):
    return [float(text.replace(",", "")) for text in page.locator(".score").all_inner_texts()]


def boards(page):
    return page.locator(".screen canvas").evaluate_all("all => all.map((canvas) => canvas.toDataURL())")
