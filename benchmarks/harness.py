"""Times us and the peers in turn, checks that the answers agree, and prints the ratios.

An area is a module with `run(bench)`. Contenders live in worker processes, so that peers get
their own environment and nobody shares dbt's globals or a heap.
"""

import os
import pickle
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

REPO = Path(__file__).parent.parent
PEERS_PYTHON = REPO / ".bench" / "peers" / "bin" / "python"
QUIET = {"DO_NOT_TRACK": "1", "PLOOMBER_STATS_ENABLED": "false"}


@dataclass
class Timed:
    seconds: float
    answer: Any


def timed(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Timed:
    started = time.perf_counter()
    answer = call(*args, **kwargs)
    return Timed(time.perf_counter() - started, answer)


class Worker:
    """An object in a process of its own. `worker.method(*args)` gives a Timed.

    A method that returns a Timed itself keeps its set-up out of the time.
    """

    def __init__(
        self, python: Path | str, factory: str, args: tuple[Any, ...], env: dict[str, str]
    ):
        self._process = subprocess.Popen(
            [python, "-c", "from benchmarks.harness import serve; serve()"],
            cwd=REPO,
            env=os.environ | QUIET | env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._ask(factory, *args)

    def _ask(self, name: str, *args: Any) -> Timed:
        assert self._process.stdin and self._process.stdout
        pickle.dump((name, args), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def __getattr__(self, name: str) -> Callable[..., Timed]:
        return lambda *args: self._ask(name, *args)

    def peak_megabytes(self) -> float:
        return self._ask("peak_megabytes").answer

    def close(self) -> None:
        if self._process.poll() is None:
            self._process.communicate()


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # what a contender prints is not a reply
    subject = None
    while sys.stdin.buffer.peek(1):
        name, args = pickle.load(sys.stdin.buffer)
        if subject is None:
            module, _, factory = name.partition(":")
            subject, reply = getattr(import_module(module), factory)(*args), Timed(0, None)
        elif name == "peak_megabytes":
            reply = Timed(0, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
        else:
            reply = timed(getattr(subject, name), *args)
        pickle.dump(reply.answer if isinstance(reply.answer, Timed) else reply, replies)
        replies.flush()


class Bench:
    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self.directory, self.stack = directory, stack  # scratch space, and clean-up for this area

    def ours(self, factory: str, *args: Any, env: dict[str, str] | None = None) -> Worker:
        """`factory` is "module:Class", built with `args` in the workbench's environment."""
        return self._worker(sys.executable, factory, args, env)

    def peer(self, factory: str, *args: Any, env: dict[str, str] | None = None) -> Worker:
        """The same in the peers' environment, where the workbench cannot be used."""
        return self._worker(PEERS_PYTHON, factory, args, env)

    def _worker(self, python: Any, factory: str, args: Any, env: Any) -> Worker:
        worker = Worker(python, factory, args, env or {})
        self.stack.callback(worker.close)
        return worker

    def compare(
        self,
        work: str,
        ours: Callable[[], Timed],
        peers: dict[str, Callable[[], Timed]],
        *,
        target: float | None = None,
        rounds: int = 5,
        warm_up: bool = True,
        before_round: Callable[[], None] = lambda: None,
        agree: Callable[[Any, Any], bool] = lambda a, b: a == b,
        floor: Callable[[], Timed] | None = None,
    ) -> None:
        """Medians of alternating rounds. A peer whose answer differs from ours is marked."""
        contenders = {"workbench": ours, **peers, **({"floor": floor} if floor else {})}
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        differing = set()
        for _ in range(rounds + warm_up):
            before_round()
            runs = {name: contender() for name, contender in contenders.items()}
            for name, run in runs.items():
                seconds[name].append(run.seconds)
            differing |= {n for n in peers if not agree(runs["workbench"].answer, runs[n].answer)}
        median = {name: statistics.median(times[warm_up:]) for name, times in seconds.items()}
        if peers and differing == peers.keys():
            raise AssertionError(f"{work}: no peer agrees with the workbench's answer")
        line = f"{work}: {_span(median['workbench'])}"
        if peers:
            ratio = min(median[n] for n in peers.keys() - differing) / median["workbench"]
            verdict = (
                "" if target is None else f" ({'meets' if ratio >= target else 'MISSES'} {target}×)"
            )
            line += f", {ratio:.1f}×{verdict}"
        others = [
            f"{name} {_span(median[name])}{' (other answer)' if name in differing else ''}"
            for name in list(contenders)[1:]
        ]
        self.note(" | ".join([line, *others]))

    def note(self, line: str) -> None:
        print(f"  {line}", flush=True)


def _span(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"
