"""The live simulators outside JAX: one for each run, and others for evaluation.

A reset does not undo what a simulator has been through, such as a curriculum. So whatever begins
gets one that nothing has moved, and only a run that goes on gets its own back.
"""

import atexit
import contextlib
import enum
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from purerl.core.env import HostEnv, unwrapped_id
from purerl.envs.hosts.contract import CheckedHost
from purerl.envs.hosts.filtered import wrapped_host
from purerl.envs.hosts.requests import Contents, Request, check_not_traced, plain_copy
from purerl.envs.ids import in_one_suite, is_alone_in_process, is_host, is_under_isaac_sim

__all__ = ["check_not_traced", "is_host"]

_MAX_IDLE, _MAX_LIVE = 8, 32
_USE_AN_ID = "pass an id, such as 'gymnasium/Mine-v0' after gymnasium.register"


MAX_NAMES = 100


class Need(enum.IntEnum):
    """How much a run still needs its simulator."""

    NONE = enum.auto()
    ENDED = enum.auto()  # `train.advance` may go on past the end.
    PAUSED = enum.auto()  # Between calls of `train.advance`.
    RUNNING = enum.auto()  # Also while its callback runs.


class Live:
    """A simulator that is open.

    Attributes:
        second: Another of the same id, in which its run evaluates.
        metrics: Those of its run's steps.
        references: The demonstrations that its run has had from it, on JAX's device.
        stand_in: For a copy of the user's object, where its run has one in the object's place.
        left_at: Where its last run paused, whatever has moved it since.
    """

    def __init__(self, request: Request) -> None:
        self.request, self.host = request, request.open()
        self.second: CheckedHost | None = None
        self.need, self.metrics = Need.NONE, StepMetrics()
        self.stand_in: Request | None = None
        self.left_at: Any = None
        self.references: Any = None
        self._was_lent = False
        self._read_contents()

    @property
    def is_used(self) -> bool:
        return self._was_lent or self.host.has_moved

    def stands_for(self, contents: Contents) -> bool:
        """A run that is under way keeps its simulator, whatever is written meanwhile."""
        if self.need is Need.PAUSED:
            return self._contents.settings == contents.settings
        return self.need is Need.RUNNING or self._contents == contents

    def lend(self, request: Request) -> CheckedHost:
        """An object, under other options or attributes than its run may have."""
        self._was_lent, self.host.position = True, None
        return request.open()

    def for_evaluation(self) -> CheckedHost | None:
        """For its run's `eval_episodes`, unless there can be no second simulator."""
        if not self.request.is_id:
            return (self.stand_in or self.request).open_copy()
        if self.second is None and not is_alone_in_process(self.request.id):
            self.second = self.request.open()
        return self.second

    def release(self, need: Need, position: Any) -> None:
        self.need, self.left_at = need, position
        if need is Need.NONE:
            self._close_second()
        self._read_contents()

    def close(self) -> None:
        self._close_second()
        self.host.close()

    def _close_second(self) -> None:
        second, self.second = self.second, None
        if second is not None:
            second.close()

    def _read_contents(self) -> None:
        """After the simulator has worked, since what it writes itself is no change."""
        if self.request.is_id:
            self._contents = self.request.contents()


_live: list[Live] = []  # The last used is at the end.
_lock = threading.RLock()
_unmoved: dict[int, Any] = {}  # By an object's id, its copy from before the first of several runs.
_had_a_turn: set[int] = set()


@contextlib.contextmanager
def _one_at_a_time() -> Iterator[None]:
    """A sweep's executor may train its points in threads."""
    with _lock:
        yield


def make_host(id: Any, options: Mapping[str, Any]) -> HostEnv:
    """For the user to keep and to close."""
    if isinstance(id, str) and (request := Request(id, {}, 1)).may_fill_gpu:
        _make_room(request, Need.ENDED)
    return wrapped_host(id, options)


@_one_at_a_time()
def for_spaces(request: Request) -> CheckedHost:
    """Not to be stepped. What it launches is kept for whatever begins next."""
    if not request.is_id:
        return request.open()
    contents = request.contents()
    current = [live for live in _of(request) if live.stands_for(contents)]
    return (current[-1] if current else _launch(request, Need.ENDED)).host


@_one_at_a_time()
def for_playing(request: Request) -> CheckedHost:
    """For an evaluation or a rollout, which no run may notice."""
    if request.is_id:
        if is_under_isaac_sim(request.id):
            for live in _of(request):
                if live.need is not Need.RUNNING:
                    return live.host
        return _unused(request, Need.ENDED).host
    live = _of_object(request)
    if live.need >= Need.PAUSED and (copy := request.open_copy()):
        return copy
    if live.need is Need.RUNNING:
        raise _busy(live)
    return live.lend(request)


@_one_at_a_time()
def for_run(request: Request, position: Any) -> Live:
    """That which the run left at `position`, or else one as good as new. Release it afterwards."""
    left = (x for x in _of(request) if x.left_at == position and x.need is not Need.RUNNING)
    own = None if position is None else next(left, None)
    if not request.is_id:
        live = _object_for_run(request, own)
    elif own and (own.host.position is not None or is_under_isaac_sim(request.id)):
        live = own
    else:
        if own:
            _close(own)
        live = _unused(request, Need.RUNNING if request.may_fill_gpu else Need.PAUSED)
    live.need = Need.RUNNING
    _keep(live)
    return live


@contextlib.contextmanager
def each_from_the_start(ids: Iterable[Any]) -> Iterator[None]:
    """Within it, an object's first run has the object, and later ones a copy of it as it is now."""
    objects = {id(x): x for x in map(unwrapped_id, ids) if is_host(x) and not isinstance(x, str)}
    new = {key: plain_copy(x) for key, x in objects.items() if key not in _unmoved}
    _unmoved.update(new)
    try:
        yield
    finally:
        for key in new:
            del _unmoved[key]
            _had_a_turn.discard(key)


def no_second_simulator(request: Request, eval_episodes: int) -> str:
    if request.is_id:
        cause, remedy = "Isaac Lab allows only one in a process", "evaluate the checkpoints"
    else:
        cause, remedy = "it cannot be copied", f"{_USE_AN_ID}, or evaluate afterwards"
    return (
        f"eval_episodes is {eval_episodes}, which needs a second simulator so as not to cut the "
        f"episodes of training. env is {request}, and {cause}; set eval_episodes=0 and {remedy}."
    )


def check_runs_in_turn(id: Any, runs: int) -> None:
    """Call it once the simulator is launched, and before the first of several runs trains."""
    if runs > 1 and is_under_isaac_sim(id):
        raise ValueError(
            f"The seeds or sweep points make {runs} runs of {id!r}, each of which needs a new "
            "simulator, and closing Isaac Sim would end this process; use a process for each."
        )


def close_host(id: Any) -> None:
    id = unwrapped_id(id)
    _close_where(lambda other: other == id if isinstance(id, str) else other is id)


def close_launched() -> None:
    """Isaac Lab's goes last, since it may end the process."""
    try:
        _close_where(lambda id: isinstance(id, str) and not is_alone_in_process(id))
    finally:
        _close_where(is_alone_in_process)


def _of(request: Request) -> list[Live]:
    return [live for live in _live if live.request.key == request.key]


def _of_object(request: Request) -> Live:
    found = next((live for live in _live if live.request.id is request.id), None)
    return _keep(found or Live(request))


def _object_for_run(request: Request, own: Live | None) -> Live:
    live = _of_object(request)
    if live.need is Need.RUNNING:
        raise _busy(live)
    if live is own and live.stand_in:
        return live
    live.stand_in, key = None, id(request.id)
    if live is not own and _unmoved.get(key) is not None:
        if key in _had_a_turn:
            live.stand_in = Request(plain_copy(_unmoved[key]), request.options, request.num_envs)
            live.request, live.host = request, live.lend(live.stand_in)
            return live
        _had_a_turn.add(key)
    if live.is_used and live is not own:
        warnings.warn(
            f"env is {request}, which an earlier run, seed, sweep point or evaluation has stepped. "
            "An object cannot be launched anew, so this run inherits whatever the simulator's "
            f"reset keeps, such as a curriculum; make a new one for each run, or {_USE_AN_ID}.",
            stacklevel=1,
        )
    if live is not own or request.open() != live.host:
        live.request, live.host = request, live.lend(request)
    return live


def _unused(request: Request, keep: Need) -> Live:
    contents = request.contents()
    for live in _of(request):
        if live.need is Need.NONE and not live.is_used and live.stands_for(contents):
            return _keep(live)
    return _launch(request, keep)


def _launch(request: Request, keep: Need) -> Live:
    _make_room(request, keep)
    live = _keep(Live(request))
    # Registered last, it runs first: before the simulator's own libraries shut down.
    atexit.unregister(close_launched)
    atexit.register(close_launched)
    return live


def _make_room(request: Request, keep: Need) -> None:
    """Closes those in its way whose need is below `keep`. Isaac Lab's is in the way in any case."""
    is_alone = is_alone_in_process(request.id)
    in_suite = [live for live in _live if in_one_suite(request.id, live.request.id)]
    for live in in_suite if request.may_fill_gpu else _of(request):
        if is_alone and live.need is Need.RUNNING:
            raise _busy(live)
        if is_under_isaac_sim(request.id):
            raise _not_replaceable(live, request)
        if is_alone or live.need < keep:
            _close(live)


def _keep(live: Live) -> Live:
    others = [other for other in _live if other is not live]
    _live[:] = [*others, live]
    others = [x for x in others if not is_under_isaac_sim(x.request.id)]
    idle = [x for x in others if x.need <= Need.ENDED]
    spare = [x for x in others if x.need < Need.RUNNING]
    if len(idle) >= _MAX_IDLE or len(spare) >= _MAX_LIVE:
        oldest = (idle or spare)[0]
        _live.remove(oldest)
        if oldest.request.is_id:
            oldest.close()
    return live


def _close(live: Live) -> None:
    _live.remove(live)
    live.close()


@_one_at_a_time()
def _close_where(is_chosen: Callable[[Any], bool]) -> None:
    with contextlib.ExitStack() as closing:  # One that fails to close leaves no other open.
        for live in _live:
            if is_chosen(live.request.id):
                closing.callback(_close, live)


def _busy(live: Live) -> ValueError:
    remedy = "use another process" if live.request.is_id else f"make a second one, or {_USE_AN_ID}"
    return ValueError(
        f"A run is training in env, {live.request}, and there can be no second simulator of it. "
        f"An evaluation or a rollout would cut that run's episodes; wait for its end, or {remedy}."
    )


def _not_replaceable(live: Live, request: Request) -> ValueError:
    running = live.request
    if running.key == request.key:
        return ValueError(
            f"env is {request}, whose simulator an earlier run, seed, sweep point or evaluation "
            "has stepped. This run needs a new one, and closing Isaac Sim would end this process; "
            "use a process for each. In a new one, resume=True goes on with a folder's next seed."
        )
    return ValueError(
        f"Isaac Sim is running {running.id} with num_envs={running.num_envs} and "
        f"{running.options}, and closing it would end this process; keep those, or use another "
        "process."
    )


class StepMetrics:
    """Sums over all steps and over the last steps of episodes. A NaN is a row that gave none."""

    def __init__(self) -> None:
        self._columns: dict[str, int] = {}
        self._sums, self._counts = np.zeros((2, 2, MAX_NAMES))
        self._has_warned = False

    def add(self, metrics: Mapping[str, np.ndarray], ended: np.ndarray) -> None:
        if not metrics.keys() <= self._columns.keys():
            metrics = self._admitted(metrics)
        if not metrics:
            return
        columns = [self._columns[name] for name in metrics]
        values = np.array(list(metrics.values()))
        for kind, part in enumerate([values, values[:, ended]] if ended.any() else [values]):
            is_given = part == part
            self._sums[kind, columns] += part.sum(1, where=is_given)
            self._counts[kind, columns] += is_given.sum(1)

    def report(self) -> dict[str, float]:
        """The means, which then begin again."""
        means = self._sums / np.where(self._counts > 0, self._counts, np.nan)
        self._sums, self._counts = np.zeros((2, 2, MAX_NAMES))
        return {
            prefix + name: means[kind, column]
            for name, column in self._columns.items()
            for kind, prefix in enumerate(("", "final/"))
        }

    def _admitted(self, metrics: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        for name in sorted(metrics, key=lambda name: name != "is_success"):
            if len(self._columns) < MAX_NAMES:
                self._columns.setdefault(name, len(self._columns))
            elif name not in self._columns and not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    f"The environment's info or metrics have more than {MAX_NAMES} names, so "
                    f"{name!r} and any later ones are not logged; give fewer.",
                    stacklevel=1,
                )
        return {name: x for name, x in metrics.items() if name in self._columns}
