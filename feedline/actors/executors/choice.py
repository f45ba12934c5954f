"""Choosing a stage's crew, and bridging the seconds that Ray takes to start."""

from feedline.actors.executors.ray import cluster as ray_start
from feedline.actors.executors.threads import Crew, Foreman, ThreadCrew
from feedline.actors.job import Call
from feedline.actors.plan.placement import Stage
from feedline.actors.runner import Activity
from feedline.actors.scheduler.tickets import Task
from feedline.common.settings import usable_cores

# Seconds of work done on threads before Ray is started. Until then its start-up would only delay the first batches.
_PROBATION = 0.6


class Handover:
    """A stage that belongs on Ray. Until an actor is ready its tasks wait, or run on threads if the stage may."""

    def __init__(self, stage: Stage, foreman: Foreman, colleagues: set[object]) -> None:
        self._stage, self._foreman, self._colleagues = stage, foreman, colleagues
        self._threads = ThreadCrew(stage, foreman) if stage.warm_start else None
        self._actors: Crew | None = None
        self._asked = self._closed = False
        self._wanted = stage.replicas
        self.tick()

    @property
    def _current(self) -> Crew | None:
        actors, threads = self._actors, self._threads
        if actors is not None and threads is not None and threads.replicas and actors.replicas:
            threads.resize(0)
        return threads if threads is not None and threads.replicas else actors

    @property
    def replicas(self) -> int:
        crew = self._current
        return (crew.replicas if crew else 0) or min(self._wanted or usable_cores(), usable_cores())

    @property
    def task_seconds(self) -> float:
        return crew.task_seconds if (crew := self._current) else ThreadCrew.task_seconds

    def has_room(self) -> bool:
        return (crew := self._current) is not None and crew.has_room()

    def submit(self, task: Task, call: Call) -> None:
        crew = self._current
        assert crew is not None
        crew.submit(task, call)

    def resize(self, replicas: int) -> None:
        self._wanted = replicas
        if self._actors is not None:
            self._actors.resize(replicas)

    def tick(self) -> None:
        if self._actors is not None:
            self._actors.tick()
        elif not self._asked and (self._threads is None or self._threads.worked > _PROBATION or ray_start.is_up()):
            self._asked = True
            started = ray_start.start(self._foreman.settings)
            started.add_done_callback(lambda _: self._foreman.post(self._hire, started.exception()))

    def _hire(self, failure: BaseException | None) -> None:
        if failure is not None:
            raise failure
        if not self._closed:
            from feedline.actors.executors.ray.executor import RayCrew

            self._actors = RayCrew(self._stage, self._foreman, self._colleagues, self._wanted)

    def activity(self) -> list[Activity]:
        return [one for crew in (self._threads, self._actors) if crew is not None for one in crew.activity()]

    def close(self) -> None:
        self._closed = True
        for crew in (self._threads, self._actors):
            if crew is not None:
                crew.close()


def make_crews(stages: list[Stage], foreman: Foreman) -> dict[Stage, Crew]:
    colleagues: set[object] = set()  # the workers that this pipeline's stages have hired
    return {
        stage: Handover(stage, foreman, colleagues) if stage.remote else ThreadCrew(stage, foreman) for stage in stages
    }
