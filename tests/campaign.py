"""Runs random graphs on an OpenCL device, and prints a small program for each that fails.

    python tests/campaign.py 0 5000 --log campaign.jsonl

It needs the engine's packages only; from a bare checkout, put PYTHONPATH=. in front.
"""

import argparse
import dataclasses
import json
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

from random_graphs.draw import draw
from random_graphs.motifs import MOTIFS
from random_graphs.shrink import shrink
from tqdm import tqdm

from dfexplore import devices

CASES_PER_PROCESS = 200  # OpenCL drivers keep some memory for every program built
# Oclgrind cannot run all that its optimiser emits, and prints a count of the compiler's warnings.
FOR_OCLGRIND = {"OCLGRIND_BUILD_OPTIONS": "-cl-opt-disable -fno-caret-diagnostics"}


def judge(case, device):
    """The skeletons of the case's kernels, and its fault if it has one."""
    skeletons = []
    try:
        with warnings.catch_warnings(action="error"):
            plan = case.plan()
            skeletons = [group.skeleton for group in plan.groups]
            results = case.compile(plan, device).run(case.inputs)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(place.filename).name}:{place.lineno} in {place.name}"
        return skeletons, f"{type(error).__name__} at {where}\n{str(error)[:1500]}"
    fault = case.fault(results)
    return skeletons, fault and f"wrong values\n{fault}"


def serve(pipe, device):
    # A simulator reports races on the standard error, and nothing else should write there.
    with tempfile.TemporaryFile("a+", errors="replace") as errors:
        os.dup2(errors.fileno(), 2)
        while True:
            skeletons, fault = judge(pipe.recv(), device)
            errors.seek(0)
            report = errors.read(1500).strip()
            pipe.send((skeletons, fault or (report and f"a report\n{report}") or None))


class Worker:
    """Judges cases in another process, so that a kernel may crash or hang."""

    def __init__(self, device, timeout):
        self.device, self.timeout, self.process, self.served = device, timeout, None, 0

    def judge(self, case):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, far_end = context.Pipe()
            self.process = context.Process(target=serve, args=(far_end, self.device), daemon=True)
            self.process.start()
            far_end.close()
        try:
            self.pipe.send(case)
            # Counting polls, not seconds, lets the campaign be suspended.
            answered = any(self.pipe.poll(1) for _ in range(self.timeout))
            skeletons, fault = self.pipe.recv() if answered else ([], "hang")
        except (EOFError, OSError):
            self.process.join()
            skeletons, fault = [], f"crash with exit code {self.process.exitcode}"
        self.served += 1
        # A faulty kernel may have written anywhere in the process's memory.
        if fault or self.served % CASES_PER_PROCESS == 0:
            self.stop()
        return skeletons, fault

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
        self.process = None


def kind_of(fault):
    return fault and fault.splitlines()[0]


def minimal(worker, case, fault, attempts):
    """A smaller case with the same kind of fault, as text."""
    faults = [fault]

    def fails(candidate):
        found = worker.judge(candidate)[1]
        faults.extend([found] * (kind_of(found) == kind_of(fault)))
        return kind_of(found) == kind_of(fault)

    case = shrink(case, fails, attempts)
    return f"{case}\n# " + faults[-1].replace("\n", "\n# ")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    motifs = [motif.__name__ for motif in MOTIFS]
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="one past the last seed")
    parser.add_argument("--device", help="part of a device's name; by default the best")
    parser.add_argument("--target", help="a profile, or 'device', in place of random targets")
    parser.add_argument("--motif", choices=motifs, help="draw only this kind of graph")
    parser.add_argument("--log", type=Path, help="add a JSON line a seed; skip those that passed")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--elements", type=float, default=float("inf"), help="skip larger graphs")
    parser.add_argument("--timeout", type=int, default=120, help="seconds that count as a hang")
    parser.add_argument("--shrink", type=int, default=80, help="attempts to shrink each failure")
    return parser.parse_args()


def main():
    options = parse_arguments()
    deadline = time.monotonic() + options.seconds
    motif = next((motif for motif in MOTIFS if motif.__name__ == options.motif), None)
    device = devices.label(devices.pick(options.device))
    setup = {"device": device, "target": options.target, "motif": options.motif}
    log = options.log or Path(os.devnull)
    earlier = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    passed = {r["seed"] for r in earlier if setup.items() <= r.items() and not r["fault"]}
    worker, kernels, kinds = Worker(options.device, options.timeout), Counter(), Counter()
    seeds = [seed for seed in range(options.first, options.stop) if seed not in passed]
    for seed in tqdm(seeds, disable=None):
        if time.monotonic() > deadline:
            break
        case = draw(seed, motif)
        if sum(ball.value.size for ball in case.balls.values()) > options.elements:
            continue
        if options.target:
            target = None if options.target == "device" else options.target
            case = dataclasses.replace(case, target=target)
        skeletons, fault = worker.judge(case)
        kernels.update(skeletons)
        kinds[kind_of(fault)] += 1
        with log.open("a") as file:
            print(
                json.dumps({"seed": seed, **setup, "kernels": skeletons, "fault": fault}), file=file
            )
        if fault:
            # One exception from one line is one bug, so only its first case is worth shrinking.
            is_new = kinds[kind_of(fault)] == 1 or " at " not in kind_of(fault)
            attempts = 0 if fault == "hang" else options.shrink  # each would wait out the timeout
            text = minimal(worker, case, fault, attempts) if is_new else f"# {kind_of(fault)}"
            tqdm.write(f"\n# Seed {seed} fails.\n{text}")
            sys.stdout.flush()
    worker.stop()
    failures = kinds.total() - kinds[None]
    print(f"\n{kinds.total()} graphs on {device}: {failures} failed. Kernels: {dict(kernels)}")
    return int(failures > 0)


if __name__ == "__main__":
    # Thousands of kernels that never run again would push the useful ones out of the cache.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update(FOR_OCLGRIND, DFEXPLORE_CACHE=folder)
        sys.exit(main())
