"""Writes a bundle: all that a report reads of some experiments, in one anonymous zip file.

The same runs always give the same bytes. It has no logs, outputs or code.
"""

import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cloudrl.analysis.translations import RECORD as TRANSLATION
from cloudrl.control.cleanup import read_and_clear_up, record_outcomes
from cloudrl.control.policies.search.stored_result import search_summary
from cloudrl.core.errors import Refused
from cloudrl.core.records import Claim, Plan, Run, Settings, encode
from cloudrl.core.store.archives import index_key
from cloudrl.core.store.layout import FILES, MANIFEST, METRICS, REMOVED, SOFTWARE
from cloudrl.core.store.manifest import RunFiles, StoredFile
from cloudrl.core.store.paths import replacing
from cloudrl.core.store.requests import PolicyName, RequestRecord, Result
from cloudrl.core.store.root import FORMAT as STORE_FORMAT
from cloudrl.core.store.root import FORMAT_KEY
from cloudrl.integrations.rllib import program
from cloudrl.manage.anonymous import Anonymiser
from cloudrl.spec.report_settings import ReportSettings
from cloudrl.spec.snapshot.archive import stored_index
from cloudrl.state.bundle import CONTENTS_KEY, FORMAT, PROJECT, REFERENCES, Bundle, Contents
from cloudrl.state.parents import Parents
from cloudrl.state.reader import StateReader
from cloudrl.state.requests import Requests
from cloudrl.state.run_view import RunView
from cloudrl.state.software import software_of
from cloudrl.state.staleness import Staleness
from cloudrl.state.studies import Stages, sibling

Files = Iterator[tuple[str, bytes]]  # each key, with its content

_RUNS_AHEAD = 8
_WRITER = re.compile(rb'"file": ?("(?:\\.|[^"\\])*")')
# A request that is made again gets a new id, which must not change the file.
_REQUEST_IDS: dict[PolicyName, str] = {
    "search": "00000000-000000-000000-000001",
    "stage": "00000000-000000-000000-000002",
    "study": "00000000-000000-000000-000003",
}


def write_bundle(
    path: Path,
    stages: Stages | None,
    readers: Sequence[StateReader],
    settings_of: Callable[[StateReader], ReportSettings],
) -> None:
    """Bundles these experiments, and those whose picks or checkpoints they took."""
    if path.exists() and path.stat().st_size:
        try:
            Bundle(str(path))
        except Refused as error:
            raise Refused(
                f"{path} exists, and is no bundle. Delete it, or name another."
            ) from error
    experiments = _with_sources(readers)
    name = (stages.reader if stages else readers[0]).records.name
    if not any(each.views for each in experiments):
        raise Refused(f"'{name}' has no runs to bundle.")
    for each in experiments:
        each.check()
    plans = [plan for each in experiments for plan in each.reader.plans]
    hidden = Anonymiser(
        [str(readers[0].root), *(plan.settings.root for plan in plans)],
        [name for each in experiments for name in each.names()],
    )

    def files() -> Files:
        yield FORMAT_KEY, encode({"format": STORE_FORMAT})
        reports = {}
        for number, each in enumerate(experiments):
            settings = reports[each.name] = hidden.data(settings_of(each.reader).as_data())
            if source := settings_of(each.reader).normalize:
                settings["normalize"] = f"{REFERENCES}/{number}/{Path(source).name}"
                yield settings["normalize"], Path(source).read_bytes()
            yield from ((f"{PROJECT}/{each.name}/{key}", data) for key, data in each.files(hidden))
        stores = {
            p.settings.code: it.reader.records.store for it in experiments for p in it.reader.plans
        }
        for code in filter(None, stores):  # the names and digests of its files
            yield index_key(code), encode(hidden.data(stored_index(stores[code], code)))
        if stages:
            bundled = {each.name for each in experiments}
            parts = [vars(part) for part in stages.parts if part.experiment in bundled]
            for key, data in _request("study", {"parts": parts}, [], {}, hidden):
                yield f"{PROJECT}/{name}/{key}", data
        yield CONTENTS_KEY, encode(Contents(FORMAT, name, reports))

    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, zipfile.ZipFile(draft, "x") as archive:
        for key, data in files():
            entry = zipfile.ZipInfo(key)  # which has a fixed date
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


class _Experiment:
    """Makes the files of one experiment, with keys below its folder."""

    def __init__(self, reader: StateReader) -> None:
        self.reader, self.name = reader, reader.records.name
        self.views = record_outcomes(reader, read_and_clear_up(reader))
        self._current = [view for view in self.views.values() if not view.run.retired]
        self._parents, self._requests = Parents(reader), Requests.read(reader)
        self._claims = dict(reader.map(self._read_claims, self._current))

    def sources(self) -> Iterator[StateReader]:
        """Yields the experiments that its report reads too."""
        names = list((self._requests.options("stage") or {}).get("sources", ()))
        names += (view.run.pick["experiment"] for view in self._current if view.run.pick)
        yield from (sibling(self.reader, name) for name in dict.fromkeys(names))
        parents = filter(None, map(self._parents.of, self._current))
        beside = map(self._parents.runs_beside, parents)
        yield from {reader: 0 for reader, views in beside if views}

    def check(self) -> None:
        name = self.reader.name
        if any(view.held for view in self.views.values()) or self._requests.live():
            raise Refused(
                f"No bundle is written, as '{name}' is still under way. "
                f"Run `cloudrl wait {name}` or `cloudrl cancel {name}` first."
            )
        self.reader.map(self.reader.report, self.views.values())  # several at a time
        judged = map(Staleness(self.reader, self.views).of, self._current)
        if stale := next(filter(None, judged), None):
            raise Refused(
                f"No bundle is written, as '{name}' has stale runs: {stale.cause}. {stale.remedy}"
            )

    def names(self) -> Iterator[str | None]:
        """Yields its hosts and owners."""
        yield from (name for plan in self.reader.plans for name in (plan.host, plan.owner))
        yield from (claim.host for own in self._claims.values() for claim in own.values())

    def files(self, hidden: Anonymiser) -> Files:
        yield from self._plans(hidden)
        for view in self.views.values():
            yield from self._state(view, hidden)
        stored = self.reader.stream(self._read_points, self._current, _RUNS_AHEAD)
        for view, attempts in zip(self._current, stored, strict=True):
            yield from _run_files(view.run, attempts, hidden)
        yield from self._software()
        yield from self._latest_requests(hidden)

    def _plans(self, hidden: Anonymiser) -> Files:
        """Keeps of an archived or removed run only when it was asked for, which verdicts count."""
        records, views = self.reader.records, self.views
        markers = records.submissions()

        def is_shown(run: Run, plan: Plan) -> bool:
            is_current = run.id in views and views[run.id].run.key == run.key
            return is_current and not markers[plan.id].hides(run.key)

        def slim(run: Run, plan: Plan) -> Run:
            if not is_shown(run, plan):
                return Run(run.id, run.seed, {}, [], run.generation, role=run.role, trial=run.trial)
            parent = self._parents.of(replace(views[run.id], run=run, plan=plan))
            return replace(run, files={}, parent=vars(parent) | {"store": None} if parent else None)

        for plan in self.reader.plans:
            folder, runs = f"submissions/{plan.id}", [slim(run, plan) for run in plan.runs]
            yield f"{folder}/plan.json", _encoded(replace(_slim_plan(plan), runs=runs), hidden)
            gone = {run.key: 0 for run in plan.runs if not is_shown(run, plan)}
            yield from ((f"{folder}/{REMOVED}{key}", b"") for key in gone)
            own = (views[run.id] for run in plan.runs if run.key not in gone)
            unsettled = [view for view in own if view.plan.id == plan.id and not view.settled]
            reasons = [status.reason for status in self.reader.details(unsettled)]
            jobs = {}
            for view, reason in zip(unsettled, reasons, strict=True):
                if view.job:
                    jobs[view.run.key] = replace(view.job, reason=reason, log=None)
                if view.cancel_marked:
                    marker = {"reason": reason or "cancelled"}
                    yield f"{folder}/cancel-{view.run.key}", _encoded(marker, hidden)
            yield f"{folder}/closed.json", _encoded(jobs, hidden)

    def _state(self, view: RunView, hidden: Anonymiser) -> Files:
        key, claims = view.run.key, self._claims.get(view.run.key, {})
        for attempt, claim in claims.items():
            yield f"state/{key}.{attempt}.running", encode(Claim("", "", 0, "", claim.started))
        if view.mark == "running" and view.attempts not in claims:
            yield f"state/{key}.{view.attempts}.running", b""
        if report := self.reader.report(view):
            safe = self.reader.secret_filter(view.plan).text
            reason, warnings = report.reason and safe(report.reason), [*map(safe, report.warnings)]
            name = f"state/{key}.{view.attempts}.{view.mark}"
            name = f"runs/{key}/{view.attempts}/progress.json" if view.mark == "running" else name
            report = replace(
                report, reason=reason, warnings=warnings, last_lines=[], exception=None
            )
            yield name, _encoded(report, hidden)

    def _software(self) -> Files:
        """Stores each list of packages once, with the first run that a report would ask."""
        seen = set[str | None]([None])
        for view in (view for view in self._current if view.state == "succeeded"):
            digest = report.software if (report := self.reader.report(view)) else None
            records, run = self.reader.records, view.run
            if digest not in seen and (software := software_of(records, run, view.attempts)):
                seen.add(digest)
                key = f"runs/{run.key}/{view.attempts}/{SOFTWARE}"
                yield key, encode(replace(software, folders=[]))

    def _latest_requests(self, hidden: Anonymiser) -> Files:
        policies: tuple[PolicyName, ...] = ("search", "stage")
        for policy in policies:
            if options := self._requests.options(policy):
                record = next(map(self._requests.record, self._requests.latest(policy)), None)
                is_search = policy == "search"
                summary = search_summary(self.reader, self.views) if is_search else {}
                options = options if is_search else options | {"redo": []}
                lanes = record.lanes if record else []
                yield from _request(policy, options, lanes, summary, hidden)

    def _read_claims(self, view: RunView) -> tuple[str, dict[int, Claim]]:
        attempts = range(1, view.attempts + 1)
        claims = ((n, self.reader.records.claimant(view.run, n)) for n in attempts)
        return view.run.key, {attempt: claim for attempt, claim in claims if claim}

    def _read_points(self, view: RunView) -> list[dict[str, bytes]]:
        """Reads what each attempt stored that a report needs, by its name."""
        files = RunFiles(self.reader.records, view.run)
        stored = [{METRICS: b"".join(files.read(n + 1, METRICS))} for n in range(view.attempts)]
        is_rllib = stored and program.is_in(view.plan.settings.command)
        if is_rllib and (record := files.output(view.attempts, TRANSLATION)) is not None:
            stored[-1][f"{FILES}/{TRANSLATION}"] = _translation(record)
        return stored


def _with_sources(readers: Iterable[StateReader]) -> list[_Experiment]:
    found: dict[str, _Experiment] = {}
    waiting = list(readers)
    for reader in waiting:  # which grows meanwhile
        if not (known := found.get(reader.records.name)):
            found[reader.records.name] = _Experiment(reader)
            waiting += found[reader.records.name].sources()
        elif known.reader.records.store.url != reader.records.store.url:
            raise Refused(f"A bundle cannot hold the '{reader.name}' of two different stores.")
    return list(found.values())


def _run_files(run: Run, attempts: list[dict[str, bytes]], hidden: Anonymiser) -> Files:
    def writer(found: re.Match[bytes]) -> bytes:
        return b'"file":' + encode(hidden.writer(json.loads(found[1])))

    for attempt, stored in enumerate(attempts, 1):
        stored[METRICS] = _WRITER.sub(writer, stored[METRICS])
        parts = {name: StoredFile([(f"{attempt}/{name}", len(it))]) for name, it in stored.items()}
        yield f"runs/{run.key}/{attempt}/{MANIFEST}", encode({"files": parts})
        yield from ((f"runs/{run.key}/{attempt}/{name}", data) for name, data in stored.items())


def _translation(text: bytes) -> bytes:
    """Keeps the names of RLlib's corrections. A damaged record stays one, for the report to say."""
    try:
        record = json.loads(text)
        return encode({"revision": record["revision"], "fixes": dict.fromkeys(record["fixes"])})
    except (ValueError, TypeError, KeyError):
        return b"{}"


def _request(
    policy: PolicyName,
    options: dict[str, Any],
    lanes: list[Plan],
    summary: dict[str, Any],
    hidden: Anonymiser,
) -> Files:
    id_ = _REQUEST_IDS[policy]

    def timeless(lane: Plan) -> Plan:
        settings = replace(lane.settings, code=None, commit=None, uncommitted=None, inputs={})
        return _slim_plan(replace(lane, id=id_, created=0, request=id_, settings=settings))

    record = RequestRecord(id_, policy, options, [*map(timeless, lanes)], [[] for _ in lanes])
    yield f"requests/{id_}.request.{policy}.json", _encoded(record, hidden)
    yield f"requests/{id_}.result.done.json", _encoded(Result(summary=summary), hidden)


def _slim_plan(plan: Plan) -> Plan:
    """Leaves out a plan's runs, and where and by whom they were run."""
    queue = {"kind": plan.queue["kind"], "name": plan.queue["name"]}
    private = ["root", "wandb", "wandb_key_file", "withheld", "repository", "folders", "stamps"]
    private += ["notify"]
    settings = replace(plan.settings, **{key: getattr(Settings(), key) for key in private})
    return Plan(plan.id, plan.created, queue, "", None, settings, [], [], request=plan.request)


def _encoded(record: object, hidden: Anonymiser) -> bytes:
    return encode(hidden.data(json.loads(encode(record))))
