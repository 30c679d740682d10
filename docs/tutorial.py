"""Run the code of the tutorial, or of another page of the manual, and show its pictures.

    python docs/tutorial.py [PAGE] [--save]

With --save, each picture replaces the image that the page shows in its place.
"""

import argparse
import re
from contextlib import chdir
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

DOCS = Path(__file__).resolve().parent


def save(path):
    plt.savefig(path, dpi=90)
    plt.close()
    Image.open(path).convert("RGB").quantize().save(path, optimize=True)  # For a smaller file.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", nargs="?", type=Path, default=DOCS / "tutorial.md")
    parser.add_argument("--save", action="store_true")
    arguments = parser.parse_args()
    page = arguments.page.resolve()
    text = page.read_text(encoding="utf-8")
    if arguments.save:
        images = iter(re.findall(r"^!\[.*\]\((.+)\)$", text, re.MULTILINE))
        plt.show = lambda: save(page.parent / next(images))
    with chdir(DOCS.parent):
        exec("".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)), {})


if __name__ == "__main__":
    main()
