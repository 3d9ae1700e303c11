"""Interaction latency of the review page on a large dataset, in Chromium.

python benchmarks/make_photos.py photos-100k/ 100000 64 48
datatools convert photos-100k/ large/
python benchmarks/review_speed.py large/

Latency runs from the key press until the result is painted, while checks run in the background.
Tiny boxes are added to produce findings. All changes to the dataset are undone at the end.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from data_speed import DATATOOLS
from playwright.sync_api import Page, sync_playwright

import datatools
from datatools.editing.commit import ChangeSet, commit_change
from datatools.editing.operations import ObjectEdit, PhotoEdit
from datatools.store.history import find_head_commit
from datatools.store.manifest import read_manifest

REPEATS = 15
CHROMIUM_FLAGS = ("--disable-gpu", "--disable-background-networking", "--disable-component-update")

# Presses a key, and waits until an element's text changes, no save is pending, and the images are
# painted.
KEY_LATENCY_SCRIPT = """async ([key, selector]) => {
  const text = () => document.querySelector(selector)?.textContent;
  const frame = () => new Promise(requestAnimationFrame);
  const [before, start] = [text(), performance.now()];
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  while ([before, undefined].includes(text()) || text().includes("saved")) await frame();
  await Promise.all([...document.querySelectorAll("image")].map((image) => image.decode()));
  await frame();
  return (performance.now() - start) / 1000;
}"""


def print_latency(title: str, seconds: list[float]) -> None:
    print(f"{title}: median {statistics.median(seconds):.3f} s, max {max(seconds):.3f} s")


def time_key_press(page: Page, key: str, selector: str) -> float:
    page.wait_for_timeout(300)
    return page.evaluate(KEY_LATENCY_SCRIPT, [key, selector])


def measure_editor(page: Page, url: str, photo_count: int) -> None:
    navigation_times, save_times = [], []
    for repeat in range(REPEATS):
        photo = 1 + (2 * repeat + 1) * photo_count // 2 // REPEATS
        page.goto(f"{url}#edit?photo={photo}")
        page.wait_for_selector(f".surface image[href^='pictures/photos/{photo}/']")
        navigation_times.append(time_key_press(page, "ArrowRight", ".stage h2"))
        page.keyboard.press("n")
        page.keyboard.press("Delete")
        save_times.append(time_key_press(page, "Enter", ".stage .heading"))
    print_latency("next photo", navigation_times)
    print_latency("saved edit", save_times)


def measure_queue(page: Page, url: str) -> None:
    page.goto(f"{url}#findings")
    page.locator(".kinds button", has_text="too small").click()
    page.wait_for_selector(".case h2:has-text('too small')")
    for title, key in (("next finding", "ArrowRight"), ("dismissal", "d"), ("accepted", "a")):
        print_latency(title, [time_key_press(page, key, ".case .heading") for _ in range(REPEATS)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=lambda path: Path(path).resolve())
    root = parser.parse_args().dataset
    photo_count, commit = read_manifest(root).photos, find_head_commit(root)
    tiny_box = ObjectEdit(label=read_manifest(root).names[0], box=(1, 1, 1.2, 1.2))
    photo_ids = range(1, photo_count, photo_count // (4 * REPEATS))
    commit_change(root, ChangeSet([PhotoEdit(photo, [tiny_box]) for photo in photo_ids]), "review")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        start = time.perf_counter()
        command = [DATATOOLS, "review", "--data", root, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout
                url = json.loads(server.stdout.readline())["url"]
                page.goto(f"{url}#photos")
                page.wait_for_selector(".cells image")
                page.evaluate("Promise.all([...document.querySelectorAll('image')].map(i => i.decode()))")
                print(f"first 48 of {photo_count:,} photos: {time.perf_counter() - start:.2f} s")
                measure_editor(page, url, photo_count)
                page.goto(f"{url}#objects?size=4-")
                page.wait_for_selector(".cells image")
                print_latency(
                    "next 96 objects",
                    [time_key_press(page, "ArrowRight", ".cells:has(image) ~ * .total") for _ in range(3)],
                )
                measure_queue(page, url)
                print("checks at the end:", page.locator("#checks").inner_text())
            finally:
                server.terminate()
    while find_head_commit(root) != commit:
        datatools.undo(root, force=True)


if __name__ == "__main__":
    main()
