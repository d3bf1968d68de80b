"""Decides what each address of the live page gives, once its token has been checked.

    list/           the project's experiments and studies
    view/ppo+dqn/   a choice of experiments, as `address` names it

The bare address is one of those: what the command named. Beneath each page are `parts`, which its
script asks for, and `file`.
"""

import json
import re
from collections.abc import Callable, Mapping
from http import HTTPStatus

from pydantic import ValidationError

from cloudrl.core.errors import CloudrlError, Refused
from cloudrl.core.store.backend import Missing
from cloudrl.ui.live.address import address_of, names_in
from cloudrl.ui.live.catalog import Catalog, Selection
from cloudrl.ui.live.downloads import download
from cloudrl.ui.live.experiment_page import ExperimentPage
from cloudrl.ui.live.front_page import FrontPage
from cloudrl.ui.live.kept import Kept
from cloudrl.ui.live.parts import Parts
from cloudrl.ui.live.reply import Reply
from cloudrl.ui.live.study_panel import Studies

_PATH = re.compile(r"(?:(?P<list>list/)|view/(?P<names>[^/]+)/)?(?P<route>|parts|file)")

Framer = Callable[..., Reply]  # renders a whole page, given a status, a template and its context


class Site:
    def __init__(self, catalog: Catalog, named: Selection | None) -> None:
        """Without a `named` selection, the bare address gives the list."""
        self._catalog, self._studies = catalog, Studies()
        self._watched, self._front = Kept[Parts](), Kept[FrontPage]()
        self._pages: dict[str, ExperimentPage] = {}
        self.home = self._added(named) if named else None

    def reply(self, path: str, query: Mapping[str, str], span: str, framed: Framer) -> Reply:
        """Answers a request. `span` is its Range header."""
        asked = _PATH.fullmatch(path)
        try:
            if not asked:
                raise Missing("There is no such page.")
            page, route = self._page(asked), asked["route"]
            if route == "parts":
                changed = page.changed(query, query.get("have", "").split())
                return Reply.of(HTTPStatus.OK, "application/json", json.dumps(changed))
            if isinstance(page, FrontPage):
                return framed(HTTPStatus.OK, "list", address="list/", **page.frame(query))
            if route == "file":
                return download(page.watcher.look().runs, query, span)
            address = f"view/{page.address}/"
            return framed(HTTPStatus.OK, "page", address=address, **page.frame(query))
        except ValidationError as error:
            problem = error.errors()[0]
            status, text = HTTPStatus.BAD_REQUEST, f"{problem['loc'][0]}: {problem['msg']}."
        except (CloudrlError, OSError) as error:
            is_gone = isinstance(error, Missing | Refused)
            status, text = HTTPStatus.NOT_FOUND if is_gone else HTTPStatus.BAD_GATEWAY, str(error)
        if asked and asked["route"]:
            return Reply.of(status, "text/plain", f"{text}\n")
        return framed(status, "unopened", cause=text, top="../" * path.count("/"))

    def let_idle_go(self) -> None:
        for kept in (self._watched, self._studies, self._front):
            kept.let_idle_go()

    def close(self) -> None:
        for kept in (self._watched, self._studies, self._front):
            kept.close()

    def _page(self, asked: re.Match[str]) -> ExperimentPage | FrontPage:
        if names := names_in(asked["names"] or ""):
            return self._pages.get(address_of(names)) or self._added(self._catalog.select(names))
        if self.home and not asked["list"]:
            return self.home
        return self._front.get(None, lambda: FrontPage(self._catalog, self._studies))

    def _added(self, selection: Selection) -> ExperimentPage:
        page = ExperimentPage(selection, self._watched, self._studies)
        return self._pages.setdefault(page.address, page)
