"""Times an explorer in Chromium: python -m benchmarks.page report.html"""

import shutil
import statistics
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

REPEATS = 9
# Each is the page's own handler, for the nth repeat.
ACTIONS = {
    "another layer": "change({ layer: 2 + n })",
    "pointing at a token": "point(20 + n)",
    "a search": "change({ find: n % 2 ? 'the' : 'of' })",
    "another sample": "change({ sample: data.samples.length - 1 - n })",
    "all tokens as arcs": "change({ first: n, last: sample.length - 1 })",
}
UNTIL_PAINTED = """async (n) => {
    const start = performance.now();
    await %s;
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}"""


def main(path):
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(path.resolve().as_uri())
        page.wait_for_selector("body[aria-busy=false]")
        print(f"{path.stat().st_size / 1e6:.1f} MB, opens in {time.perf_counter() - start:.1f} s")
        for name, action in ACTIONS.items():
            times = [page.evaluate(UNTIL_PAINTED % action, n) for n in range(REPEATS)]
            print(f"{name}: {statistics.median(times):.0f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
