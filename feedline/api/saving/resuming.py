"""Whether what an earlier run has left, finished or not, belongs to this save."""

from typing import Any

from feedline.actors.plan.plan import Plan
from feedline.actors.plan.spools import Spool
from feedline.actors.reader import Reader
from feedline.actors.scheduler.spool import RestartPoint
from feedline.actors.state import State
from feedline.api.pipeline import Pipeline
from feedline.api.saving import provenance, receipts
from feedline.api.saving.journal import Journal
from feedline.api.saving.ledger import Ledger
from feedline.api.saving.target import Target
from feedline.common.settings import ErrorSamplesMode
from feedline.ops.formats.encoding import Encode
from feedline.ops.formats.parts import Parts
from feedline.ops.ordering.reshare import Reshare
from feedline.storage.staging import Staging, sizes_in


def take_up(
    journal: Journal, ledger: Ledger, target: Target, pipeline: Pipeline, reader: Reader, is_forced: bool
) -> str:
    """Returns why a journal cannot be resumed, or "". What is forced becomes the journal's from then on."""
    entry, staging = journal.entry, journal.staging
    whole = f" All its files are whole, in {staging.files} or in place." * ledger.is_staged
    afresh = f"{whole} To start afresh, delete that folder."
    now, of_ops, of_rows = _changes(target, recorded := entry["provenance"], reader)
    # With all rows encoded the input no longer matters. It may be gone, if the save replaces it.
    if of_ops and not (is_forced and ledger.is_final and recorded["arguments"] == target.arguments):
        return f"{of_ops}.{afresh}"
    if missing := missing_file(ledger, target, staging):
        return f"{missing} is missing or has another size. To start afresh, delete that folder."
    if (state := _state_in_present_mode(entry, pipeline, reader.plan)) is None:
        return f"config.set_error_samples_mode has changed.{afresh}"
    if of_rows and not is_forced:
        return f'{of_rows}.{afresh} If the rows that it has are still right, pass resume="force".'
    if of_rows:
        entry["provenance"] = provenance.renewed(recorded, now)
        entry["state"] = {key: value for key, value in state.items() if key != "code"}
    return ""


def _state_in_present_mode(entry: dict[str, Any], pipeline: Pipeline, plan: Plan) -> State | None:
    """The journal's state, or None if it does not fit the present error mode.

    To skip or replace bad rows, a plan gets more spools, and a state has a mark for each. That of a last one is
    known if no row has been bad so far.
    """
    state, mode = entry["state"], ErrorSamplesMode(entry["provenance"]["config"]["error_samples_mode"])
    if mode == plan.settings.error_mode or entry["ledger"]["is_final"]:
        return dict(state)
    earlier = pipeline._plan(error_mode=mode)
    old, new = ([node.op.name for node in one.nodes if not isinstance(node.op, Reshare)] for one in (earlier, plan))
    if mode != ErrorSamplesMode.RETURN or new not in (old, [*old, Spool.name]):
        return None
    mark = list(RestartPoint(state["position"], state["position"], below=state["mark"]))
    return dict(state, mark=state["mark"] if new == old else mark)


def _changes(target: Target, recorded: dict[str, Any], reader: Reader) -> tuple[dict[str, Any], str, str]:
    """The present provenance, a change that rules out resuming, and else one that can be forced."""
    now = provenance.provenance(reader, target.arguments, recorded["is_thorough"])
    of_ops = provenance.change_of_ops(recorded, now, reader.plan)
    return now, of_ops, "" if of_ops else provenance.change_of_rows(recorded, now, reader.plan)


def finished_before(dataset: Pipeline, target: Target, is_forced: bool) -> int:
    """The number of this save's files if an earlier run has made them, or 0."""
    receipt = receipts.read(target.place)
    if not (receipt and receipts.is_for(receipt, target.present(receipt["count"]))):
        return 0
    reader = Pipeline(Encode(target.output, Parts(target.place)), [dataset])._reader(Reader)
    _, of_ops, of_rows = _changes(target, receipt["provenance"], reader)
    if change := of_ops or ("" if is_forced else of_rows or provenance.unknown_rows(reader.plan)):
        raise RuntimeError(
            f"save: {target.place} exists already, from another save: {change}. Pass overwrite=True to replace it"
            + ("." if of_ops else ', or resume="force" to keep it.')
        )
    return int(receipt["count"])


def missing_file(ledger: Ledger, target: Target, staging: Staging) -> str:
    """The first file or part that the journal counts on, and that is not there."""
    staged, parts = sizes_in(staging.files), {} if ledger.is_staged else sizes_in(staging.scratch)
    if ledger.is_staged and any(name not in staged for sizes in ledger.written for name in sizes):  # moved
        placed = sizes_in(target.place.parent)
        staged = {file.staged: placed.get(file.name) for file in target.named(ledger.written)} | staged
    files = (name for sizes in ledger.written for name, size in sizes.items() if staged.get(name) != size)
    needed = () if ledger.is_staged else (Parts(staging.scratch).place(run[1]).name for run in ledger.runs)
    return next(files, "") or next((name for name in needed if name not in parts), "")
