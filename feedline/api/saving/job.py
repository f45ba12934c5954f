"""One save, from its arguments to its published files."""

import contextlib
import logging
import math
from collections.abc import Iterator
from typing import Any, Literal

from feedline.actors.assembler import ColumnAssembler
from feedline.actors.reader import Reader
from feedline.api.pipeline import Pipeline
from feedline.api.saving import provenance, receipts, resuming
from feedline.api.saving.journal import Journal
from feedline.api.saving.ledger import Ledger, Order
from feedline.api.saving.lock import locked
from feedline.api.saving.orders import WithStoredOrders
from feedline.api.saving.report import Report
from feedline.api.saving.target import Target
from feedline.api.saving.writers import Writers
from feedline.common.errors import warn_once
from feedline.common.settings import ErrorSamplesMode
from feedline.ops.base import View
from feedline.ops.formats.encoding import Encode
from feedline.ops.formats.parts import Parts
from feedline.ops.positions import ENDLESS
from feedline.storage.requests import concurrently
from feedline.storage.staging import Staged, Staging, delete, write_file

log = logging.getLogger("feedline")

Resume = bool | Literal["force"]

_WORTH_WORKERS = 300 << 20  # the bytes that take about a second to write


def _require_end(dataset: Pipeline) -> None:
    total, ops = None if dataset._streamed() else dataset._count(), dataset._ops()
    endless = any(op.passes == math.inf for op in ops) and not any(isinstance(op, View) and op.ends_early for op in ops)
    if total == ENDLESS or (total is None and endless):
        raise RuntimeError("save: this dataset repeats without end.")


class Save:
    """Keeps one invariant: the latest journal names only parts and files that are whole and have not been deleted."""

    def __init__(self, dataset: Pipeline, target: Target, resume: Resume) -> None:
        self._dataset, self._target, self._resume = dataset, target, resume
        self._place, self._output, self._cut = target.place, target.output, target.cut
        self._ledger = Ledger()
        self._writers: Writers | None = None
        self._replaced: list[str] = []  # the staged files that have been rewritten since the last journal
        self._knows_own_variables = False

    def run(self, shown: bool | None) -> list[Any]:
        """Returns the files' paths."""
        _require_end(self._dataset)
        with locked(self._place):
            return self._run(shown)

    def _run(self, shown: bool | None) -> list[Any]:
        left = Staging.left_behind(self._place)
        if left and not self._resume:
            log.warning("save: %s is from an unfinished save. Delete it, or pass resume=True.", left[0].folder)
        earlier = list(map(Journal, left)) if self._resume else []
        usable = [journal for journal in earlier if journal.load()]
        if usable:
            self._carry_on(usable)
        elif count := self._finished_before():
            log.warning("save: %s was finished by an earlier run.", self._place)
            self._tidy([one.staging for one in earlier])
            return self._target.paths(count)
        else:
            self._target.old_files(self._cut.files or 1, [])
            self._open(Journal(Staging.create(self._place)))
        try:
            with Report(self._place.name, self._ledger.rows, shown) as report:
                self._stage_files(report)
            files = self._publish()
        except BaseException as error:
            self._leave(error)
            raise
        count, ledger = len(self._ledger.ends), self._ledger
        if self._resume:
            provenance.drop_own_variables(recorded := self._journal.entry["provenance"], self._reader.plan, ("values",))
            with contextlib.suppress(OSError):  # the files are in place, and the cache folder may be read-only
                receipts.write(self._place, recorded, self._target.present(count), count)
        superseded = [one for one in earlier if one is not self._journal]
        self._tidy([one.staging for one in (*superseded, self._journal)])
        report.summarize(ledger.rows, count, sum(file.size for file in files), len(self._journal.bad_rows))
        return self._target.paths(count)

    # Starting.

    def _finished_before(self) -> int:
        if not self._resume or self._target.overwrite:
            return 0
        return resuming.finished_before(self._dataset, self._target, self._resume == "force")

    def _open(self, journal: Journal) -> None:
        self._journal, self._staging, self._parts = journal, journal.staging, Parts(journal.staging.scratch)
        self._ledger = Ledger(**journal.entry.get("ledger", {}))

    def _pipeline(self) -> Pipeline:
        return WithStoredOrders(Encode(self._output, self._parts), self._dataset, self._staging.scratch)

    def _new_reader(self) -> Reader:
        reader = self._pipeline()._reader(Reader, checks_replay=self._resume is True)
        reader.assembler = ColumnAssembler(reader.names)
        reader.run_options = {"shortest_task": 0.5 if self._place.store else 0.1}  # each task stores a part
        return reader

    def _carry_on(self, journals: list[Journal]) -> None:
        """Take up the earlier save that came furthest, of those that are this one."""
        refusals = []
        for journal in sorted(journals, key=lambda one: -one.entry["ledger"]["rows"]):
            self._open(journal)
            self._reader = self._new_reader()
            refusal = resuming.take_up(
                journal, self._ledger, self._target, self._pipeline(), self._reader, self._resume == "force"
            )
            if not refusal:
                break
            refusals.append(f"save: the unfinished save in {journal.staging.folder} cannot resume: {refusal}")
        else:
            raise ValueError(refusals[0])
        self._knows_own_variables = True
        if not self._ledger.is_final:
            self._reader.seek(journal.entry["state"])
        if not self._ledger.is_staged:
            self._target.old_files(self._cut.files or 1, [])
        recorded = journal.entry["provenance"]
        if not recorded["is_thorough"]:
            warn_once(f"save: {self._place} was begun without resume=True, so only a sample of its input is checked.")
        for op, names in () if self._ledger.is_final else provenance.lost_state(recorded, self._reader.plan):
            log.warning(
                "save: %s changes %s as it runs, which a resume does not restore. If its rows depend on that, as on a "
                "running number or on the rows seen before, delete %s and start again.",
                *(op.title, names, self._staging.folder),
            )

    # Working.

    def _stage_files(self, report: Report) -> None:
        ledger, journal = self._ledger, self._journal
        if not journal.entry:
            self._reader = self._new_reader()
            recorded = provenance.provenance(self._reader, self._target.arguments, is_thorough=bool(self._resume))
            journal.entry = {"name": self._place.name, "provenance": recorded}
        for _ in () if ledger.is_final else self._encode(report):
            self._order_files()
            self._collect_files(wait=False)
            while self._writers and self._writers.is_behind:  # or the parts would pile up on the disk
                self._collect_files(wait=True)
        report.turn_to_files(len(ledger.written), len(ledger.ends) + len(ledger.outdated))
        self._order_files()
        while len(ledger.written) < len(ledger.ends):
            report.advance(self._collect_files(wait=True))
        for number in ledger.outdated:
            self._order(ledger.rewriting(number))
        while not ledger.is_staged:
            report.advance(self._collect_files(wait=True))
        self._close_runs()

    def _encode(self, report: Report) -> Iterator[None]:
        """Stops after each block of rows."""
        ledger, reader = self._ledger, self._reader
        reader.work_up_to(epoch := reader.epoch)
        # A state that was taken after the last row may stand at the next epoch.
        is_at_end = ledger.rows and not reader.position
        while not is_at_end and (block := reader.next_row()) is not None:
            places, forms = block
            ledger.add(places, forms, self._output, self._cut)
            total, report.progress.fraction = reader.start().extent(epoch, reader.position)
            if total is not None:
                ledger.expect(total, self._cut)
            report.progress.total = total
            report.advance(len(places))
            yield
        if reader.plan.settings.error_mode == ErrorSamplesMode.SKIP:
            ledger.ends = [min(end, ledger.rows) for end in ledger.ends]  # those of an earlier run that skipped none
        ledger.finish(self._output, self._cut)
        reader.close()

    def _order_files(self) -> None:
        ledger, output, name = self._ledger, self._output, self._place.name
        ordered = len(ledger.written) + (self._writers.unfinished if self._writers else 0)
        if ordered == ledger.encoded_files or (output.needs_all_rows and not ledger.is_final):
            return
        names = self._target.names(len(ledger.ends)) if self._cut.files or output.needs_all_rows else []
        for number in range(ordered, ledger.encoded_files):
            staged = names[number] if names else f"{number:05}-{name}"
            self._order(ledger.order(number, staged, names if output.needs_all_rows else []))

    def _order(self, order: Order) -> None:
        if self._writers is None:
            plan = self._reader.plan
            is_heavy = any(stage.remote for stage in plan.stages) or self._ledger.nbytes > _WORTH_WORKERS
            is_heavy &= not self._output.drops_gil or any(stage.on_ray for stage in plan.stages)
            self._writers = Writers(self._output, self._staging, plan.settings, is_heavy)
        self._writers.add(order)

    def _collect_files(self, wait: bool) -> int:
        """Returns how many files have been finished since the last call."""
        count = 0
        for sizes in self._writers.finished(wait) if self._writers else ():
            self._replaced += self._ledger.add_file(sizes)
            count += 1
        if self._journal.is_due or self._ledger.is_staged:
            self._record()
        return count

    def _record(self) -> None:
        """Write the journal, and then delete the parts and files that it names no more."""
        ledger, journal, reader = self._ledger, self._journal, self._reader
        if not self._knows_own_variables:
            provenance.drop_own_variables(journal.entry["provenance"], reader.plan, ("values", "files"))
            self._knows_own_variables = True
        journal.add_bad_rows(reader.bad_rows)
        spent = ledger.drop_written_runs()
        state = journal.entry.get("state") if ledger.is_final else None
        journal.write(state=state or reader.state(), ledger=vars(ledger))
        if not ledger.is_staged:  # else they go with their folder
            files, self._replaced = [self._staging.files / name for name in self._replaced], []
            concurrently(delete, [*map(self._parts.place, spent), *files])

    # Ending.

    def _publish(self) -> list[Staged]:
        files, staging, journal = self._target.named(self._ledger.written), self._staging, self._journal
        staging.has_only_copy = True
        if missing := resuming.missing_file(self._ledger, self._target, staging):
            raise OSError(f"save: {missing} has been deleted from {staging.files}, or changed.")
        old = self._target.old_files(len(self._ledger.ends), files if self._resume else [])
        if count := len(journal.bad_rows):
            write_file(listed := self._target.bad_rows_file, journal.bad_rows_text())
            log.warning("save: %s lists the %s.", listed, f"{count:,} bad rows" if count > 1 else "bad row")
        else:
            delete(self._target.bad_rows_file)
        if self._resume and self._target.has_already(files, staging.files, old):
            staging.has_only_copy = False  # the files keep their times, so a later save that reads them can resume
        else:
            staging.publish(files, old)
        return files

    def _close_runs(self) -> None:
        for run in filter(None, (self._writers, getattr(self, "_reader", None))):
            run.close()

    def _leave(self, error: BaseException) -> None:
        """After a failure: keep what a later run can use, if there is to be one, and say where the data is."""
        self._close_runs()
        folder, ledger = self._staging.folder, self._ledger
        if self._staging.has_only_copy or (self._resume and ledger.rows):
            if not self._staging.has_only_copy and (ledger.is_final or ledger.rows == self._reader.position):
                with contextlib.suppress(OSError):
                    provenance.drop_own_variables(self._journal.entry["provenance"], self._reader.plan, ("values",))
                    self._record()
            note = f"save: the work so far is in {folder}. Run it again with resume=True to finish."
        else:
            self._tidy([self._staging])
            note = ""
        if self._target.overwrite and not self._staging.has_only_copy:
            note = f"{note or 'save:'} What was in {self._place.parent} is unchanged."
        if note:
            error.add_note(note)

    def _tidy(self, stagings: list[Staging]) -> None:
        for staging in stagings:
            try:
                staging.remove()
            except OSError as error:
                log.warning("save: %s could not be removed, and can be deleted: %s", staging.folder, error)
