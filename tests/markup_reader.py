"""Reads the views' markup back with parsers that share nothing with them."""

import re
from html.parser import HTMLParser
from xml.etree import ElementTree

VOID = {"br", "col", "img", "input", "meta"}


class _Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = ElementTree.TreeBuilder()
        self.open = []

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, {name: value or "" for name, value in attributes})
        self.open.append(tag)
        if tag in VOID:
            self.handle_endtag(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag
        self.tree.end(tag)

    def handle_data(self, data):
        self.tree.data(data)


def parse(html):
    """An element tree. It fails unless every tag is closed, in order."""
    reader = _Reader()
    reader.feed(f"<root>{html}</root>")
    assert not reader.open
    return reader.tree.close()


def having(element, name):
    """The elements of a class, under an element or in a view."""
    root = parse(element.html) if hasattr(element, "html") else element
    return [each for each in root.iter() if name in each.get("class", "").split()]


def keys(elements):
    return [element.get("data-link") for element in elements]


def words(element):
    return "".join(element.itertext())


def bounds(path):
    """Left, top, right and bottom of a `<rect>`, or of a `<path>` of absolute points."""
    if path.tag == "rect":
        x, y, width, height = (float(path.get(name)) for name in ("x", "y", "width", "height"))
        return x, y, x + width, y + height
    numbers = [float(number) for number in re.findall(r"-?[\d.]+", path.get("d"))]
    return min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])
