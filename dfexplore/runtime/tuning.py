"""Searches each kernel's other schedules, and remembers the winners on disk."""

from __future__ import annotations

import contextlib
import json
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dfexplore import codegen, devices
from dfexplore.codegen.kernel import Code, Kernel, Schedule
from dfexplore.errors import Error
from dfexplore.runtime import cache, progress
from dfexplore.runtime.checking import judged
from dfexplore.runtime.expectation import expect, steps_of
from dfexplore.runtime.guarded import run_guarded
from dfexplore.runtime.inputs import seeded
from dfexplore.runtime.manifest import launch_of, operands
from dfexplore.runtime.profiling import require_seconds
from dfexplore.runtime.stopwatch import Entrant, race
from dfexplore.runtime.timings import Timing, Trial, Tuning

if TYPE_CHECKING:
    from dfexplore.runtime.program import Program

_RACE_SECONDS = 0.03


def with_winners(code: Code, device: Any, keep: Collection[int]) -> Code:
    """The code with the schedules that won earlier, but for the kernels in `keep`."""
    winners = {}
    for index, kernel in enumerate(code.kernels):
        stored = kernel.alternatives and cache.fetch("schedules", _key(code, kernel, device))
        if stored and index not in keep:
            with contextlib.suppress(Error, TypeError):  # from a version with other schedules
                winners[index] = _rewritten(code, kernel, Schedule(**json.loads(stored)))
    return _replaced(code, winners)


def tune(program: Program, seconds: float, show: bool) -> tuple[Tuning, Code]:
    """The trials, and the code with the winners."""
    from tqdm.auto import tqdm

    require_seconds(seconds)
    start, code = time.perf_counter(), program.code
    twins: dict[str, list[Kernel]] = defaultdict(list)
    for index, kernel in enumerate(code.kernels):
        if index not in program.edits and not program.manifest.launches[index].is_empty:
            twins[kernel.config_id].append(kernel)
    searches = [_Search(program, kernels) for kernels in twins.values()]
    hidden = not show or progress.in_job()
    bar_format = "Tuning {bar} {n:.1f} of {total:.3g} s{postfix}"
    with tqdm(total=max(seconds, 1e-9), disable=hidden, leave=False, bar_format=bar_format) as bar:
        while (spent := time.perf_counter() - start) < seconds:
            progress.report("Tuning", spent, seconds)
            bar.update(spent - bar.n)
            unfinished = [search for search in searches if search.untried or not search.trials]
            if not unfinished:
                break
            search = max(unfinished, key=lambda search: search.promise)
            bar.set_postfix_str(f"kernel {search.best.group.index}")
            search.step()

    winners: dict[int, Kernel] = {}
    trials: list[Trial] = []
    for search in searches:
        best = search.best.schedule
        trials += [replace(t, best=t.schedule == best and not t.problem) for t in search.trials]
        if search.best is not search.kernels[0]:
            winners |= {k.group.index: _rewritten(code, k, best) for k in search.kernels}
    found = Tuning(devices.label(program.device), tuple(trials), time.perf_counter() - start)
    return found, _replaced(code, winners)


class _Search:
    """The search for kernels that compute the same thing. The first stands for them all."""

    def __init__(self, program: Program, kernels: list[Kernel]) -> None:
        self.program, self.kernels, self.best = program, kernels, kernels[0]
        self.untried = list(self.best.alternatives)
        self.seen = {(self.best.source, self.best.window)}
        self.trials: list[Trial] = []
        self.entrants: dict[Kernel, Entrant] = {}
        """Packed constants, kept for one step."""

    @property
    def promise(self) -> float:
        """Slow kernels get more trials, but each trial leaves less to hope for."""
        return self.best.group.cost.seconds * len(self.kernels) / max(len(self.trials), 1)

    @cached_property
    def arrays(self) -> Any:
        return seeded(self.best.group.inputs, steps_of(self.best), 0)

    @cached_property
    def expected(self) -> Any:
        return expect(self.best, self.arrays, self.best.group.outputs)

    def step(self) -> None:
        """Tries the next schedule. The first step also times the one that the kernel has."""
        index, code = self.best.group.index, self.program.code
        if not self.trials:
            self.trials.append(Trial(index, self.best.schedule, self._race(self.best)[0]))
        if not self.untried:
            return
        schedule = self.untried.pop(0)
        try:
            rival = _rewritten(code, self.best, schedule)
            schedule = rival.schedule
            if (rival.source, rival.window) not in self.seen:
                self.seen.add((rival.source, rival.window))
                self._challenge(rival)
        except progress.Cancelled:
            raise
        except Error as error:
            self.trials.append(Trial(index, schedule, None, str(error)))
        finally:
            self.entrants.clear()

    def _challenge(self, rival: Kernel) -> None:
        outcome = self.program.call(run_guarded, *self._entrant(rival))
        wrong = [check for check in judged(rival, outcome, self.expected).values() if not check.ok]
        if problems := [*outcome.faults, *wrong]:
            raise Error(str(problems[0]))
        new, old = self._race(rival, self.best)
        self.trials.append(Trial(rival.group.index, rival.schedule, new))
        # A second race keeps one lucky spell from deciding.
        if new.beats(old) and Timing.beats(*self._race(rival, self.best)):
            self.best = rival
            stored = json.dumps(asdict(rival.schedule)).encode()
            cache.store("schedules", _key(self.program.code, rival, self.program.device), stored)

    def _entrant(self, kernel: Kernel) -> Entrant:
        if kernel not in self.entrants:
            self.entrants[kernel] = launch_of(kernel), operands(kernel, self.arrays)
        return self.entrants[kernel]

    def _race(self, *kernels: Kernel) -> list[Timing]:
        entrants = [self._entrant(kernel) for kernel in kernels]
        return self.program.call(race, entrants, _RACE_SECONDS * len(kernels))


def _key(code: Code, kernel: Kernel, device: Any) -> str:
    return cache.digest(kernel.config_id, devices.label(device), code.writer, code.target)


def _rewritten(code: Code, kernel: Kernel, schedule: Schedule) -> Kernel:
    return codegen.write_kernel(kernel.group, code.writer, code.target, schedule)


def _replaced(code: Code, kernels: Mapping[int, Kernel]) -> Code:
    chosen = tuple(kernels.get(index, kernel) for index, kernel in enumerate(code.kernels))
    return replace(code, kernels=chosen) if kernels else code
