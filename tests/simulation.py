"""The real scheduler, routers and kernels under a fake executor and a fake clock, so that a seed fixes the schedule.

Tasks take random times and so overtake each other. Workers die, finished blocks vanish, the helper thread is slow, and
the consumer dawdles. Nothing sleeps, and no thread or process is started.
"""

import heapq
import itertools
import json
import weakref
from concurrent.futures import Future

from feedline.actors.assembler import Assembler
from feedline.actors.counting import PlanRouting
from feedline.actors.executors.base import DEPTH
from feedline.actors.job import Lost, Stored, fetch
from feedline.actors.runner import Runner
from feedline.actors.scheduler.scheduler import Scheduler
from feedline.actors.scheduler.tickets import handles
from feedline.ops.meter import Meter
from feedline.ops.positions import Lap
from feedline.ops.router import Resume


class FakeObject(Stored):
    """A block in a store that may lose it. Its bytes are held for as long as anything refers to it."""

    def __init__(self, simulation, block):
        self.block, self.nbytes = block, block.nbytes
        simulation.objects.add(self)

    def fetch(self, timeout):
        if self.block is None:
            raise Lost("a simulated block is gone")
        return self.block


class FakeExecutor:
    task_seconds = 0.1

    def __init__(self, simulation, stage):
        self.simulation, self.stage = simulation, stage
        self.replicas = self.cores = 1 if stage.ordered else simulation.rng.randint(1, 4)
        self.queues = [[] for _ in range(self.replicas)]
        self.runner = self.new_runner()

    def new_runner(self):
        plan = self.simulation.plan
        return Runner(self.stage.computing, plan.seed, plan.settings)

    def has_room(self):
        return min(map(len, self.queues)) < DEPTH

    def submit(self, task):
        (queue := min(self.queues, key=len)).append(task)
        if len(queue) == 1:
            self.begin(queue)

    def begin(self, queue):
        simulation = self.simulation
        seconds = simulation.row_seconds * max(1, queue[0].rows) * simulation.rng.choice([0.2, 1, 1, 1, 8])
        simulation.after(seconds, self.end, queue, seconds)

    def end(self, queue, seconds):
        simulation, dispatcher = self.simulation, self.simulation.scheduler.dispatcher
        if queue[0].deaths < 3 and simulation.has_fault():
            tasks, queue[:] = queue.copy(), []
            for index, task in enumerate(tasks):
                dispatcher.died(task, index == 0, None)
            if self.stage.stateful:
                self.runner = self.new_runner()
                raise Lost("a simulated stream has died")
            return
        task = queue.pop(0)
        if queue:
            self.begin(queue)
        if not task.ticket.dropped:
            block, report = self.runner.run(task.job, fetch(handles(task.inputs), 0))
            report.seconds = seconds
            handle = FakeObject(simulation, block)
            simulation.measure()
            dispatcher.finished(task, handle, report)

    def close(self):
        pass


class Simulation:
    """`faults` is the most workers and blocks that it loses. If it `resumes`, the trainer may be among them."""

    def __init__(self, plan, rng, faults, epochs=2, resumes=False):
        self.plan, self.rng, self.faults, self.epochs, self.resumes = plan, rng, faults, epochs, resumes
        self.row_seconds, self.step_seconds = rng.choice([0.003, 0.02, 0.2]), rng.choice([0, 0, 0.05, 3])
        self.now, self.events, self.order = 0.0, [], itertools.count()
        self.objects, self.peak_bytes, self.faults_made, self.events_run = weakref.WeakSet(), 0, 0, 0
        self.start_at(0, 0, None)

    def start_at(self, epoch, position, checkpoint):
        """As a new process would, with nothing but a state."""
        routing, self.events = PlanRouting(self.plan), []
        if position:
            routing.root.restore(Lap(epoch), checkpoint, Resume())
        self.scheduler = Scheduler(self.plan, routing, Lap(epoch), position)
        self.scheduler.last_epoch = self.epochs - 1
        routing.submit = self.in_background
        for stage in self.plan.stages:
            self.scheduler.dispatcher.assign(stage, FakeExecutor(self, stage))

    def after(self, seconds, function, *args):
        heapq.heappush(self.events, (self.now + seconds, next(self.order), function, args))

    def has_fault(self):
        strikes = self.faults_made < self.faults and self.rng.random() < 0.08
        self.faults_made += strikes
        return strikes

    def measure(self):
        self.peak_bytes = max(self.peak_bytes, sum(one.nbytes for one in self.objects))

    def in_background(self, title, function):
        def call():
            self.scheduler.background_calls -= 1
            future.set_result(function())

        future = Future()
        self.scheduler.background_calls += 1
        self.after(self.rng.random(), call)
        return future

    def run_until(self, done):
        scheduler = self.scheduler
        while scheduler.handle(scheduler.pump) or not done():
            assert self.events, "the consumer waits, and nothing is under way"
            self.now, _, function, args = heapq.heappop(self.events)
            scheduler.handle(function, *args)
            self.events_run += 1
            assert self.events_run < 200_000, "it does not end"

    def dawdle(self):
        woken = []
        self.after(self.step_seconds * self.rng.random(), woken.append, True)
        self.run_until(lambda: woken)

    def rows(self):
        """The first value of each row, as a list per epoch."""
        assembler, found = Assembler(self.plan.visible_columns), [[]]
        while len(found) <= self.epochs:
            if self.resumes and self.has_fault():
                place = self.scheduler.place(len(found) - 1, len(found[-1]))
                if place.epoch < len(found):
                    self.start_at(*json.loads(json.dumps(place)))
            (scheduler := self.scheduler).commit(len(found) - 1, len(found[-1]))
            self.run_until(lambda: self.scheduler.ready)
            if not (ticket := scheduler.pop()).count:
                found.append([])
                continue
            if ticket.inputs and self.has_fault():
                self.rng.choice(ticket.inputs).block = None
            try:
                blocks = fetch(ticket.inputs, 0)
            except Lost as lost:
                scheduler.handle(scheduler.put_back, ticket, lost)
            else:
                found[-1] += [self.seen(row[0]) for row in assembler.rows(ticket.job, blocks, Meter())]
                self.dawdle()
            del ticket
        return found[:-1]

    def seen(self, value):
        return value.tolist()
