"""The Explorer without its screen: the sketch, the choices, the history and the selection."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import traitlets

from dfexplore import devices, targets, views
from dfexplore.codegen import WRITERS
from dfexplore.codegen.kernel import Code, Schedule
from dfexplore.display import format_seconds, plural
from dfexplore.errors import Error, unknown
from dfexplore.formula.tensor import Tensor
from dfexplore.fusion.plan import Plan
from dfexplore.fusion.policy import POLICIES, Policy, resolve
from dfexplore.sketch.sketch import Sketch
from dfexplore.sketch.workload import Workload
from dfexplore.storage.document import Edge
from dfexplore.widgets import selection
from dfexplore.widgets.history import History, describe_change
from dfexplore.widgets.state import State, group_key, kernel_key

OPTIONS = ("policy", "writer", "target", "device")
LEVELS = ("operators", "components", "kernels")
TABS = ("build", "why", "code", "diff", "memory", "run", "debug", "open", "share")


class Session(traitlets.HasTraits):
    """What an Explorer holds. Every click ends in one of these traits or methods."""

    policy = traitlets.Any("auto", help='"auto", "acl", "none" or a dfx.Policy.')
    writer = traitlets.Any("tile", help='"tile" or "template".')
    target = traitlets.Any(None, help="A profile's name or a Target; None follows the device.")
    device = traitlets.Any(None, help="Where kernels run, named in part; None is the best.")
    selection = traitlets.Any(None, help='A key such as "operator:add_1"; takes names too.')
    kernel = traitlets.Int(0, help="The kernel that Code and Debug show.")
    tab = traitlets.Any("build", help=f"One of {', '.join(TABS)}.")
    level = traitlets.Any("auto", help=f"The diagram's: auto, {', '.join(LEVELS)}.")
    expanded = traitlets.Any((), help="The kernels that are drawn open at level kernels.")
    step = traitlets.Int(None, allow_none=True, help="Draws the plan after so many decisions.")

    def _begin(self, sketch: Sketch) -> None:
        self._sketch = sketch
        self.lock = threading.RLock()
        """Jupyter may handle a click while a cell runs."""
        self.listeners: list[Callable[[], None]] = []
        self.policies: dict[str, Policy] = dict(POLICIES)
        """The policies on offer, by name."""
        self.notice = ("", "")
        """The tone and the text of the status line."""
        self._history = History(State(sketch.snapshot()))
        self._edited: Workload | None = None
        sketch.observers.append(self._sketch_changed)

    @property
    def sketch(self) -> Sketch:
        """The workload on show. Change it from a cell and the Explorer follows."""
        return self._sketch

    @property
    def history(self) -> History:
        """The steps that undo walks back; `history.steps` has their numbers and labels."""
        with self.lock:
            workload, self._edited = self._edited, None
            if workload and (label := describe_change(self._history.state.workload, workload)):
                self._commit(label, workload=workload)
            return self._history

    @property
    def state(self) -> State:
        """The workload with every choice that was made for it."""
        return self.history.state

    @property
    def plan(self) -> Plan:
        """The plan on show, with the cuts and forces. Loose ends are outputs in it."""
        return self.state.plan

    @property
    def code(self) -> Code:
        """The generated kernels, with the schedules that were set."""
        return self.state.code

    @property
    def selected(self) -> Any:
        """The Operator, Component, Tensor, Group or Decision that `selection` names."""
        return self.selection and selection.find(self.state, self.selection)

    def undo(self) -> None:
        """Takes back the last change, whether a click or a cell made it."""
        self._move(History.undo)

    def redo(self) -> None:
        """Makes the change that was last taken back again."""
        self._move(History.redo)

    def cut(self, producer: Tensor | str, consumer: Tensor | str | None = None) -> None:
        """Forces a kernel boundary on one edge, or on every edge of a tensor."""
        self._override("cut", _edge(producer, consumer))

    def force(self, producer: Tensor | str, consumer: Tensor | str | None = None) -> None:
        """Fuses an edge that the cost model refused. An illegal one raises `dfx.Error`."""
        self._override("force", _edge(producer, consumer))

    def release(self, producer: Tensor | str, consumer: Tensor | str | None = None) -> None:
        """Leaves a cut or forced edge to the policy again."""
        self._override("release", _edge(producer, consumer))

    def set_schedule(self, kernel: int, schedule: Schedule | None = None, **sizes: int) -> None:
        """Sets a kernel's tile sizes, as in `set_schedule(0, m0=4, n0=16)`. With none, resets."""
        schedule = replace(schedule or Schedule(), **sizes)
        self._set_schedules(f"schedule {schedule} for kernel {kernel}", {kernel: schedule})

    def edit_kernel(self, kernel: int, source: str | None) -> None:
        """Keeps another text for a kernel, for `try_edit` to run. None drops the edit."""
        state = self.state
        generated = state.kernel(kernel)
        edits = {key: text for key, text in state.edits.items() if key != kernel_key(generated)}
        if source not in (None, generated.source):
            edits[kernel_key(generated)] = source
        if edits != state.edits:
            verb = "revert" if source is None else "edit"
            self._commit(f"{verb} the text of kernel {kernel}", merge=True, edits=edits)

    def variant(self, step: int | None = None, **options: Any) -> State:
        """The state after a step of the history, with other options; it has `.plan` and `.code`.

        The options are `policy`, `writer`, `target`, and `schedules` by kernel number.
        """
        steps = {entry.number: entry.state for entry in self.history.steps}
        if step is not None and step not in steps:
            raise Error(f"There is no step {step!r}; they run from {min(steps)} to {max(steps)}.")
        state = self.state if step is None else steps[step]
        schedules = options.pop("schedules", None)
        checked = {name: self._checked(name, value) for name, value in options.items()}
        state = state.changed(**checked) if checked else state
        if schedules is None:
            return state
        return _scheduled(state.changed(schedules={}), schedules)

    def follow_selection(self) -> None:
        """Turns to a kernel that holds the selection, or drops a selection that is gone."""
        part = self.selected
        if part is None:
            self.selection = None
        elif not self.state.is_empty:
            kernels = selection.kernels_of(self.plan, part)
            if kernels and self.kernel not in kernels:
                self.kernel = kernels[0]

    def say(self, text: str, tone: str = "info") -> None:
        """Shows a sentence in the status line."""
        self.notice = (tone, text)
        self.announce()

    def announce(self) -> None:
        """Tells the screens that they are out of date."""
        for listener in list(self.listeners):
            listener()

    def _sketch_changed(self) -> None:
        # Planning waits until someone looks, so a cell that adds 1,000 operators plans once.
        self._edited = self._sketch.snapshot()
        self.announce()

    def _commit(self, label: str, merge: bool = False, **changes: Any) -> None:
        with self.lock:
            self._push(label, self.state.changed(**changes), merge)

    def _push(self, label: str, state: State, merge: bool = False) -> None:
        self._move(lambda history: history.push(label, state, merge), restore=False)

    def _move(self, move: Callable[[History], None], restore: bool = True) -> None:
        with self.lock:
            before = self.state
            move(self._history)
            state = self._history.state
            if restore and state.workload is not before.workload:
                self._sketch.restore(state.workload)
                self._edited = None
            self.notice = ("", "")
            for name in OPTIONS:
                setattr(self, name, getattr(state, name))
            if state.results is not before.results:
                self._outdate()
        self.announce()

    def _outdate(self) -> None:
        """Drops what was true only of the last state's kernels."""
        self.step = None

    def _override(self, verb: str, edge: Edge) -> None:
        with self.lock:
            before = self.state
            cuts = tuple(e for e in before.cuts if e != edge) + (edge,) * (verb == "cut")
            forces = tuple(e for e in before.forces if e != edge) + (edge,) * (verb == "force")
            state = before.changed(cuts=cuts, forces=forces)
            if (verb, edge) in state.ignored:
                raise Error(state.ignored[verb, edge])
            label = f"{verb} {edge if isinstance(edge, str) else ' → '.join(edge)}"
            self._push(label, state)
        new, old = state.plan.cost, before.plan.cost
        self.say(
            f"{label[0].upper()}{label[1:]}: {plural(new.kernels, 'kernel')} (was {old.kernels}), "
            f"predicted {format_seconds(new.seconds)} (was {format_seconds(old.seconds)})."
        )

    def _set_schedules(self, label: str, schedules: Mapping[int, Schedule]) -> None:
        with self.lock:
            state = _scheduled(self.state, schedules)
            if state.schedules != self.state.schedules:
                self._push(label, state)

    def _checked(self, option: str, value: Any) -> Any:
        if option not in OPTIONS:
            raise unknown("option", option, [*OPTIONS, "schedules"])
        if option == "policy":
            policy = resolve(self.policies.get(value, value) if isinstance(value, str) else value)
            self.policies[policy.name] = policy
            return policy.name if policy is POLICIES.get(policy.name) else policy
        if option == "writer":
            return _one_of("writer", value, WRITERS)
        if value is not None and option == "device":
            return devices.label(devices.pick(value))
        if value is not None:
            targets.resolve(value)
        return value

    @traitlets.validate(*OPTIONS)
    def _valid_option(self, proposal: Any) -> Any:
        name, value = proposal["trait"].name, proposal["value"]
        return value if value is getattr(self.state, name) else self._checked(name, value)

    @traitlets.observe(*OPTIONS)
    def _option_changed(self, change: Any) -> None:
        if change.new != getattr(self.state, change.name):
            shown = getattr(change.new, "name", change.new) or "default"
            self._commit(f"{change.name} {shown}", **{change.name: change.new})

    @traitlets.validate("selection")
    def _valid_selection(self, proposal: Any) -> str | None:
        value = proposal["value"]
        return None if value is None else selection.key_for(self.state, value)

    @traitlets.observe("selection")
    def _selection_changed(self, _: Any) -> None:
        self.follow_selection()

    @traitlets.validate("tab", "level")
    def _valid_choice(self, proposal: Any) -> str:
        name = proposal["trait"].name
        return _one_of(name, proposal["value"], TABS if name == "tab" else ("auto", *LEVELS))

    @traitlets.validate("expanded")
    def _valid_expanded(self, proposal: Any) -> tuple[int, ...]:
        return tuple(sorted(set(map(int, proposal["value"]))))

    @traitlets.observe("step")
    def _follow_step(self, change: Any) -> None:
        if change.new is not None and 0 < change.new <= len(self.plan.decisions):
            decision = self.plan.decisions[change.new - 1]
            self.selection = views.link("edge", decision.producer, decision.consumer)

    @traitlets.observe("selection", "kernel", "tab", "level", "expanded", "step")
    def _view_changed(self, _: Any) -> None:
        self.announce()


def _one_of(what: str, value: Any, allowed: tuple[str, ...]) -> str:
    if value not in allowed:
        raise unknown(what, value, allowed)
    return value


def _edge(producer: Tensor | str, consumer: Tensor | str | None) -> Edge:
    first = producer.name if isinstance(producer, Tensor) else producer
    second = consumer.name if isinstance(consumer, Tensor) else consumer
    return first if second is None else (first, second)


def _scheduled(state: State, schedules: Mapping[int, Schedule]) -> State:
    keyed = {group_key(state.kernel(index).group): s for index, s in schedules.items()}
    merged = {**state.schedules, **keyed}
    new = state.changed(schedules={key: s for key, s in merged.items() if s != Schedule()})
    for index in schedules:
        new.kernel(index)  # raises now if the writer refuses the schedule
    return new
