"""Redirects imports from the project's folder to the run's copy, shows stacks and notes packages.

Python imports this as it starts, in whatever environment the command uses, once editable installs
have added their paths and finders. It must load quickly, and on any Python 3.
"""

import os
import sys

TYPE_CHECKING = False  # importing `typing` takes longer than all the rest
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

_COPY, *_PROJECTS = os.environ.get("CLOUDRL_REDIRECT", "").split("\n")


def _in_project(path: str) -> "str | None":
    """Returns a path relative to the project, or None if it is the run's, Python's or outside."""
    if (path + os.sep).startswith((_COPY + os.sep, os.path.dirname(os.__file__) + os.sep)):
        return None
    if "site-packages" in path.split(os.sep):
        return None
    real = os.path.realpath(path) + os.sep
    for project in _PROJECTS:
        if real.startswith(project + os.sep):
            return real[len(project) + 1 : -1]
    return None


def _redirected(path: str) -> str:
    """Returns the path of a project file in the run's copy, if the snapshot has it."""
    name = _in_project(path)
    if name is None:
        return path
    copy = os.path.normpath(os.path.join(_COPY, name))
    return copy if os.path.exists(copy) else path


def _redirect_finder(finder: "Any") -> None:
    """Makes a finder that knows files by their paths load the copies."""
    if not hasattr(finder, "find_spec") or not hasattr(finder, "__dict__"):
        return
    find_spec = finder.find_spec

    def find_copy(*args: "Any", **kwargs: "Any") -> "ModuleSpec | None":
        spec: "ModuleSpec | None" = find_spec(*args, **kwargs)  # noqa: UP037
        if spec is None or not spec.has_location or not spec.origin:
            return spec
        origin = _redirected(spec.origin)
        if origin == spec.origin:
            return spec
        from importlib.util import spec_from_file_location

        copy = spec_from_file_location(spec.name, origin)
        if copy and spec.submodule_search_locations:  # which `_path_hook` redirects in turn
            copy.submodule_search_locations = list(
                map(_redirected, spec.submodule_search_locations)
            )
        return copy or spec

    finder.find_spec = staticmethod(find_copy) if isinstance(finder, type) else find_copy


def _path_hook(path: str) -> "Any":
    """Returns the finder for a folder of the project on `sys.path`, or on a package's own path."""
    # Nothing may be imported here: that would call this again.
    if os.path.isabs(path) and _in_project(path) is not None:
        for hook in sys.path_hooks[sys.path_hooks.index(_path_hook) + 1 :]:
            try:
                finder = hook(_redirected(path))
            except ImportError:  # which is how a hook declines
                continue
            _redirect_finder(finder)  # setuptools' strict mode installs a folder of links
            return finder
    raise ImportError("not a folder of the project")


def _install() -> None:
    sys.path_hooks.insert(0, _path_hook)
    for path in list(sys.path_importer_cache):
        if _in_project(path) is not None:
            del sys.path_importer_cache[path]
    for finder in sys.meta_path:
        if not finder.__module__.startswith("_frozen_importlib"):  # Python's own
            _redirect_finder(finder)


def _print_stacks_on(number: int) -> None:
    """Has a signal print every thread's stack, even while the script is stuck in C code."""
    import faulthandler

    faulthandler.register(number, file=2, all_threads=True)


def _import_hidden_module() -> None:
    """Imports the `sitecustomize` that this module shadows, if there is one."""
    here = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    if _PROJECTS:
        _install()
    if "CLOUDRL_STACK_SIGNAL" in os.environ:
        _print_stacks_on(int(os.environ["CLOUDRL_STACK_SIGNAL"]))
    if "CLOUDRL_MOUNTS" in os.environ:
        __import__("cloudrl_mounts").watch(*os.environ["CLOUDRL_MOUNTS"].split("\n"))
    if "CLOUDRL_EXCEPTIONS" in os.environ:
        __import__("cloudrl_exceptions").note_in(os.environ["CLOUDRL_EXCEPTIONS"])
    if "CLOUDRL_RANKS" in os.environ:
        __import__("cloudrl_ranks").report_to(*os.environ["CLOUDRL_RANKS"].split())
    if "CLOUDRL_NODE" in os.environ:
        __import__("cloudrl_launchers").install()
    # Imported while this folder is on the path, and called once the path is final.
    _probe = __import__("cloudrl_probe")
    _import_hidden_module()
    if "CLOUDRL_SIGHTINGS" in os.environ:
        _probe.leave_note(os.environ["CLOUDRL_SIGHTINGS"])
