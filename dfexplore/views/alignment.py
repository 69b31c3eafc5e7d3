"""Lines up two sets of kernels, then their lines, then the tokens of a changed line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from dfexplore.codegen.kernel import Kernel
from dfexplore.views.syntax import Token, comment_states, tokens

ALIKE = 0.45
"""The share of words that two lines need in common to count as one line that changed."""
LOOKAHEAD = 12
"""How far a changed line's partner is looked for, which keeps the search linear."""
MAX_MARKED_TOKENS = 400
"""Longer lines are shown as changed as a whole; marking is quadratic."""


class Entry(NamedTuple):
    """A line on one side."""

    text: str
    number: int
    """From 1 in its kernel; 0 for the heading that stands before a kernel's lines."""
    component: str = ""
    in_comment: bool = False

    @property
    def tokens(self) -> tuple[Token, ...]:
        return tokens(self.text, self.in_comment)


class Row(NamedTuple):
    before: Entry | None
    after: Entry | None
    alike: bool = False
    """Whether the two are one line that changed."""

    @property
    def same(self) -> bool:
        return bool(self.before and self.after and self.before.text == self.after.text)


def pair_kernels(
    before: Sequence[Kernel], after: Sequence[Kernel]
) -> list[tuple[list[Kernel], list[Kernel]]]:
    """Sets of kernels that hold the same operators, in launch order."""
    kernels = [*before, *after]
    leader = list(range(len(kernels)))

    def find(place: int) -> int:
        while leader[place] != place:
            leader[place] = place = leader[leader[place]]
        return place

    # A view that is repeated in several kernels would chain them all into one pair.
    repeated = {
        name
        for side in (before, after)
        for name, count in Counter(c.name for k in side for c in k.group.components).items()
        if count > 1
    }
    holders: dict[str, int] = {}
    for place, kernel in enumerate(kernels):
        for name in {component.name for component in kernel.group.components} - repeated:
            leader[find(place)] = find(holders.setdefault(name, place))
    # A kernel that holds nothing else goes with the first other one that has its view.
    first = {c.name: p for p in reversed(range(len(kernels))) for c in kernels[p].group.components}
    last = {c.name: p for p, kernel in enumerate(kernels) for c in kernel.group.components}
    for place, kernel in enumerate(kernels):
        names = [component.name for component in kernel.group.components]
        if repeated.issuperset(names):
            leader[find(place)] = find((last if place < len(before) else first)[names[-1]])
    pairs: dict[int, tuple[list[Kernel], list[Kernel]]] = {}
    for place, kernel in enumerate(kernels):
        pairs.setdefault(find(place), ([], []))[place >= len(before)].append(kernel)
    return sorted(pairs.values(), key=lambda pair: (pair[1] or pair[0])[0].group.index)


def entries(source: str, owners: Sequence[str] = ()) -> list[Entry]:
    lines = source.replace("\r\n", "\n").removesuffix("\n").split("\n") if source else []
    rows = zip_longest(lines, owners[: len(lines)], comment_states(lines), fillvalue="")
    return [Entry(line, n, owner, bool(inside)) for n, (line, owner, inside) in enumerate(rows, 1)]


def align(before: Sequence[Entry], after: Sequence[Entry]) -> list[Row]:
    """Every line of both sides, in order. Indentation does not decide what lines up."""
    left, right = (tuple(entry.text.strip() for entry in side) for side in (before, after))
    rows: list[Row] = []
    for tag, a, b, c, d in _opcodes(left, right):
        if tag == "equal":
            rows += [Row(old, new, True) for old, new in zip(before[a:b], after[c:d], strict=True)]
        else:
            rows += _match_changed(before[a:b], after[c:d])
    return rows


def changed_tokens(before: Entry, after: Entry) -> tuple[frozenset[int], frozenset[int]]:
    """The places of the tokens that only the old line has, and that only the new one has."""
    return _changed_tokens(before.tokens, after.tokens)


@lru_cache(maxsize=1 << 13)
def _changed_tokens(
    before: tuple[Token, ...], after: tuple[Token, ...]
) -> tuple[frozenset[int], frozenset[int]]:
    removed: set[int] = set()
    added: set[int] = set()
    if max(len(before), len(after)) <= MAX_MARKED_TOKENS:
        steps = SequenceMatcher(_is_space, before, after, autojunk=False).get_opcodes()
        for number, (tag, a, b, c, d) in enumerate(steps):
            # A lone space between two changes reads better as part of them.
            if tag != "equal" or (0 < number < len(steps) - 1 and all(map(_is_space, before[a:b]))):
                removed.update(range(a, b))
                added.update(range(c, d))
    return frozenset(removed), frozenset(added)


def _is_space(token: Token) -> bool:
    return token[1].isspace()


@lru_cache(maxsize=256)
def _opcodes(left: tuple[str, ...], right: tuple[str, ...]) -> list[tuple[str, int, int, int, int]]:
    if left == right:
        return [("equal", 0, len(left), 0, len(right))]
    # Braces and blank lines match anywhere, so they may extend a match but not make one.
    matcher = SequenceMatcher(lambda line: len(line) < 2, left, right, autojunk=len(right) > 1500)
    return list(matcher.get_opcodes())


def _match_changed(before: Sequence[Entry], after: Sequence[Entry]) -> Iterator[Row]:
    done_before = done_after = 0
    words = [_words(entry) for entry in after]
    for place, old in enumerate(before):
        own = _words(old)
        window = range(done_after, min(done_after + LOOKAHEAD, len(after)))
        scores = [(_likeness(own, words[n]), -n) for n in window]
        score, partner = max(scores, default=(0.0, 0))
        following = _words(before[place + 1]) if place + 1 < len(before) else frozenset()
        if score >= ALIKE and _likeness(following, words[-partner]) <= score:
            yield from _unrelated(before[done_before:place], after[done_after:-partner])
            yield Row(old, after[-partner], True)
            done_before, done_after = place + 1, 1 - partner
    yield from _unrelated(before[done_before:], after[done_after:])


def _unrelated(before: Sequence[Entry], after: Sequence[Entry]) -> Iterator[Row]:
    return (Row(old, new) for old, new in zip_longest(before, after))


def _words(entry: Entry) -> frozenset[str]:
    if not entry.number:
        return frozenset(["heading of a kernel"])
    words = frozenset(word for _, word in entry.tokens if word[0].isalnum() or word[0] == "_")
    return words or frozenset([entry.text.strip()])


def _likeness(a: frozenset[str], b: frozenset[str]) -> float:
    return 2 * len(a & b) / (len(a) + len(b))
