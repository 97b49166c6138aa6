"""How fast `thv review` opens, scrubs and answers an edit, as a browser sees it.

Each case is a 1024² DICOM: a pullback of 540 frames and a cine of 300. It needs Chromium.

Usage: python benchmarks/review.py [OUT]   (OUT: cases of your own, which are copied first)
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

THV = [sys.executable, Path(__file__).resolve().parents[1] / "launch.py"]

# Resolves to the milliseconds from the start of the navigation to the first image.
TIME_OPENING = """new Promise(function poll(resolve) {
  if (document.querySelector("#viewport[data-frame]")) resolve(performance.now());
  else setTimeout(poll, 5, resolve);
})"""
# Moves the slider by one frame for every refresh of the screen, and counts the images drawn.
TIME_SCRUBBING = """(async () => {
  const [slider, viewport] = ["slider", "viewport"].map((id) => document.getElementById(id));
  const drawn = new Set(), start = performance.now();
  for (let frame = 1; frame <= slider.max; frame++) {
    slider.value = frame;
    slider.dispatchEvent(new Event("input"));
    await new Promise(requestAnimationFrame);
    drawn.add(viewport.dataset.frame);
  }
  return 1000 * drawn.size / (performance.now() - start);
})()"""
# From an edit's request until its new numbers are in the page.
TIME_EDITS = """(() => {
  const send = fetch;
  let sent;
  window.editTimes = [];
  window.fetch = (address, options) => {
    if (options?.method) sent = performance.now();
    return send(address, options);
  };
  new MutationObserver(() => (sent && editTimes.push(performance.now() - sent), (sent = null)))
    .observe(document.getElementById("tiles"), { childList: true });
})()"""


def segment_simulated_cases(directory):
    from inputs import resize_image, simulate_frames, write_dicom

    for task, count, drawn, scale in (
        ("lumen", 540, slice(None), ["--spacing_mm=0.007", "--frame_spacing_mm=0.1"]),
        ("valve", 300, slice(20, None), ["--spacing_mm=0.1"]),
    ):
        images = [
            resize_image(frame.export_image, 1024) for frame in simulate_frames(task, 50)[drawn]
        ]
        write_dicom(source := directory / f"{task}.dcm", images, count)
        command = [*THV, "segment", source, f"--model={task}", f"--out={directory / 'out'}", *scale]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def time_edits(page):
    """Times accepting, a stroke, a change of spacing, and undoing each, in five rounds."""
    box = page.locator("#viewport").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def draw_stroke():
        page.get_by_role("button", name="Paint").or_(page.get_by_label("Redraw")).click()
        page.mouse.move(x + 90, y - 40)
        page.mouse.down()
        page.mouse.move(x + 90, y + 40, steps=5)
        page.mouse.up()

    def change_spacing():
        field = page.get_by_label("Spacing (mm a pixel)")
        field.fill(str(1.02 * float(field.input_value() or field.get_attribute("placeholder"))))
        field.press("Enter")

    page.get_by_role("tab", name="Settings").click()
    page.evaluate(TIME_EDITS)
    edits = [lambda: page.keyboard.press("a"), draw_stroke, change_spacing]
    for round_ in range(5):
        page.keyboard.press("PageUp")
        for number, edit in enumerate(edits + [lambda: page.keyboard.press("Control+z")] * 3):
            edit()
            page.wait_for_function(f"() => editTimes.length > {6 * round_ + number}")
    return page.evaluate("editTimes")


def time_case(browser, address, directory):
    for title, url in (
        ("report.html", (directory / "report.html").as_uri()),
        ("thv review", f"{address}cases/{directory.name}/"),
    ):
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.goto(url, wait_until="commit")
        opened_s, rate = page.evaluate(TIME_OPENING) / 1000, page.evaluate(TIME_SCRUBBING)
        print(
            f"{directory.name}, {title}: opens in {opened_s:.2f} s, scrubs at {rate:.0f} frames/s"
        )
        if url.startswith("http"):
            times = time_edits(page)
            print(f"  an edit: median {statistics.median(times):.0f} ms, at most {max(times):.0f}")
        page.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, sync_playwright() as playwright:
        results = Path(temporary_directory) / "out"
        shutil.copytree(sys.argv[1], results) if sys.argv[1:] else segment_simulated_cases(
            Path(temporary_directory)
        )
        command = [*THV, "review", results, "--no_browser"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = server.stdout.readline().strip()
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                for record in sorted(results.glob("*/case.json")):
                    time_case(browser, address, record.parent)
            finally:
                server.kill()
