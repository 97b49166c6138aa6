"""Test drivers: a page object for a real browser, and an HTTP client that posts edits."""

import contextlib
import re

import numpy as np
from playwright.sync_api import expect

from tests.phantoms import SIDE_PX, SPACING_MM
from thv_jax.viewer.server.app import create_app
from thv_jax.viewer.server.case_list import CaseList

RADII_MM = [1.5, 1.6, 1.55, 1.5, 1.2, 1.0, 1.2, 1.5, 1.6, 1.7, 1.6, 1.5]  # a lesion at frame 6

_LIST_CLIPPED_TEXT = """() => {
  const clipped = [], range = new Range();
  const walker = document.createTreeWalker(document.getElementById("app"), NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode());) {
    range.selectNode(node);
    const text = range.getBoundingClientRect();
    if (!text.width || !node.parentElement.checkVisibility()) continue;
    for (let parent = node.parentElement; parent; parent = parent.parentElement) {
      if (getComputedStyle(parent).overflow === "visible"
        && !parent.matches(".labeled-value")) continue;
      const box = parent.getBoundingClientRect();
      const across = Math.max(box.left - text.left, text.right - box.right);
      const down = Math.max(box.top - text.top, text.bottom - box.bottom);
      if (across > 1 || down > 3) clipped.push(node.data);
    }
  }
  return [...new Set(clipped)];
}"""

expect.set_options(timeout=30_000)


def make_circle(radius, centre=(0, 0), revolutions=(0, 1), point_count=40):
    """Clockwise from the top."""
    angles = 2 * np.pi * np.linspace(*revolutions, point_count)
    return (np.column_stack([np.sin(angles), -np.cos(angles)]) * radius + centre).tolist()


class Client(contextlib.AbstractContextManager):
    """Each instance is a server with one tab for each case."""

    def __init__(self, output_directory):
        self.case_list, self.versions = CaseList(output_directory), {}
        self.http = create_app(self.case_list, "key").test_client()

    def __exit__(self, *_):
        self.case_list.writer.flush()
        self.case_list.close()

    def get(self, path, **options):
        return self.http.get(f"/key/{path}", **options)

    def fetch_state(self, name):
        state = self.get(f"cases/{name}/changes").json
        self.versions[name] = state["version"]
        return state

    def post_edit(self, name, kind, /, **fields):
        version = self.versions.get(name) or self.fetch_state(name)["version"]
        response = self.http.post(
            f"/key/cases/{name}/edits?version={version}", json={"kind": kind, **fields}
        )
        self.versions[name] = response.json.get("version", version)
        return response

    def apply_edit(self, name, kind, /, **fields):
        response = self.post_edit(name, kind, **fields)
        assert response.status_code == 200, response.json
        return response.json

    def draw_contour(self, frame, radius_mm, name="pullback"):
        return self.apply_edit(
            name, "redraw", frame=frame, points=make_circle(radius_mm / SPACING_MM, point_count=200)
        )

    def flush_writer(self):
        assert not self.case_list.writer.flush()


class PageDriver:
    """Operates a page with real pointer and key events only."""

    def __init__(self, page, address):
        self.page, self.errors = page, []
        allowed_prefixes = ("data:", "file:", "http://127.0.0.1:")
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on(
            "request",
            lambda request: (
                request.url.startswith(allowed_prefixes) or self.errors.append(request.url)
            ),
        )
        self.open_url(address)

    def open_url(self, address):
        self.page.goto(address)
        if self.page.locator("#app").count():
            self.page.wait_for_selector("#viewport[data-frame]")

    def wait_for_redraw(self):
        """Waits until what has changed is drawn."""
        self.page.evaluate(
            "new Promise((r) => requestAnimationFrame(() => requestAnimationFrame(r)))"
        )

    @contextlib.contextmanager
    def expect_edit(self, status=200):
        with self.page.expect_response(lambda response: "/edits" in response.url) as response:
            yield
        assert response.value.status == status, response.value.text()
        self.wait_until_saved()

    @contextlib.contextmanager
    def delay_edits(self):
        """Holds back the page's edits until the block ends, and then waits until all are saved."""
        routes = []
        self.page.route("**/edits?*", lambda route: routes.append(route))
        yield
        self.wait_for_redraw()
        self.page.route("**/edits?*", lambda route: route.continue_())  # the newest route is used
        for route in routes:
            route.continue_()
        self.wait_until_saved()

    def wait_until_saved(self):
        self.wait_for_redraw()
        expect(self.page.locator("#status")).not_to_have_text("Saving…")
        self.wait_for_redraw()

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def click_button(self, name):
        self.get_button(name).click()
        self.wait_for_redraw()

    def click_and_save(self, name):
        with self.expect_edit():
            self.get_button(name).click()

    def get_box(self, selector):
        """Found and measured in one step, since a redraw replaces the elements."""
        script = "(item) => document.querySelector(item)?.getBoundingClientRect().toJSON()"
        return self.page.wait_for_function(script, arg=selector).json_value()

    def get_centre(self, selector):
        box = self.get_box(selector)
        return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])

    def locate_handle(self, name):
        return self.get_centre(f'[data-handle="{name}"]')

    def fit_image(self):
        """Undoes the opening zoom, which `map_to_screen` does not allow for."""
        self.click_button("Fit the picture")

    def map_to_screen(self, points, side_px=SIDE_PX):
        """The screen positions of `points`, which are in pixels from the image's centre."""
        box = self.page.locator("#viewport").bounding_box()
        return (
            self.get_centre("#viewport")
            + np.array(points) * min(box["width"], box["height"]) / side_px
        )

    def get_frame_x(self, frame):
        """The screen's x of a frame on the strips."""
        box = self.get_box('#overview [data-strip="Frames"]')
        return box["x"] + 40 + (frame - 0.5) / len(RADII_MM) * (box["width"] - 52)

    def drag_mouse(self, first, *others, button="left"):
        self.page.mouse.move(*first)
        self.page.mouse.down(button=button)
        for position in others:
            self.page.mouse.move(*position)
        self.page.mouse.up(button=button)
        self.wait_for_redraw()

    def tap_screen(self, position):
        self.drag_fingers([position])

    def drag_fingers(self, *paths):
        """One finger along each path."""
        session = self.page.context.new_cdp_session(self.page)
        for step, positions in enumerate([*zip(*paths, strict=True), ()]):
            kind = "touchEnd" if not positions else "touchMove" if step else "touchStart"
            points = [{"x": float(x), "y": float(y), "id": n} for n, (x, y) in enumerate(positions)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        self.wait_for_redraw()

    @property
    def frame(self):
        self.wait_for_redraw()
        return int(self.page.locator("#counter").text_content().split()[0])

    def go_to_frame(self, frame):
        self.page.keyboard.press("Home")
        for _ in range(frame - 1):
            self.page.keyboard.press("ArrowRight")
        expect(self.page.locator("#viewport")).to_have_attribute("data-frame", str(frame))
        self.wait_for_redraw()

    def read_values(self, within):
        """The number of each labelled value in a part of the page, or None where it has none."""
        pairs = self.page.locator(f"{within} .labeled-value").evaluate_all(
            "all => all.map((el) => [el.dataset.name, el.querySelector('.value').textContent])"
        )
        matches = {name: re.match(r"-?[\d.]+", text) for name, text in pairs}
        return {name: number and float(number[0]) for name, number in matches.items()}

    def list_clipped_text(self):
        """The visible text that is truncated, overlaps its neighbour or is scrolled out of view."""
        self.wait_for_redraw()
        return self.page.evaluate(_LIST_CLIPPED_TEXT)

    def is_in_view(self, selector):
        box, size = self.page.locator(selector).bounding_box(), self.page.viewport_size
        inside = (
            box["x"] + box["width"] <= size["width"] and box["y"] + box["height"] <= size["height"]
        )
        return inside and min(box["x"], box["y"]) >= 0
