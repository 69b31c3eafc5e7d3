"""What the lessons use to answer their reader. Nothing here raises, so "Run All" always ends."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

RIGHT, WRONG, OPEN = "\x1b[32m✓\x1b[0m", "\x1b[31m✗\x1b[0m", "○"


def predict(guess: Any, actual: Any, within: float = 0.0) -> None:
    """Sets a prediction beside the outcome. `...` stands for none; `within` is a share."""
    shown = f"{actual:.3g}" if isinstance(actual, float) else actual
    if guess is ...:
        print(f"{OPEN} The outcome is {shown}. Next time, guess first!")
    elif isinstance(guess, Real) and isinstance(actual, Real):
        close = abs(float(guess) - float(actual)) <= within * abs(float(actual))
        print(f"{RIGHT if close else WRONG} You said {guess}, and the outcome is {shown}.")
    else:
        print(
            f"{RIGHT if guess == actual else WRONG} You said {guess}, and the outcome is {shown}."
        )


def check(*answers: Any) -> Callable[[Callable[[], None]], None]:
    """Runs the decorated test of an exercise at once, and says how it went.

    >>> @check(answer)
    ... def _():
    ...     assert answer == 42, "a hint"

    While an answer is still `...`, the test is not run.
    """

    def run(test: Callable[[], None]) -> None:
        if any(answer is ... for answer in answers):
            print(f"{OPEN} Not answered yet: replace the ... above, and run both cells.")
            return
        try:
            test()
        except AssertionError as hint:
            print(f"{WRONG} Not yet. {hint}")
        except Exception as error:  # an answer can be any code
            print(f"{WRONG} Not yet. {type(error).__name__}: {error}")
        else:
            print(f"{RIGHT} Right!")

    return run
