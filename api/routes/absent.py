"""Nomad's routes for what Steppe does not have, answered so that its clients carry on."""

from collections.abc import Callable
from typing import NoReturn

from ..calls import Call, HttpError
from ..routing import PUT, Routes

routes = Routes()
_ANY = ("GET", "DELETE", *PUT)
_NO_TASKS = "of a task, Steppe's server can fetch only its output"


def _refusing(text: str, status: int) -> Callable[[Call], NoReturn]:
    def refuse(_: Call) -> NoReturn:
        raise HttpError(text, status)

    return refuse


# Nothing changes these, so a blocking query waits out its time, and its caller does not spin.
for _path in (
    *("vars", "services", "service/{id:path}", "allocation/{id}/services"),
    *("job/{id:path}/services", "job/{id:path}/actions"),
):
    routes.listing(_path, "nothing", query=["choose"])(lambda *_: [])

# Nomad's command line shows a 404 of these as a warning, and goes on.
for _path in ("client/stats", "client/allocation/{id}/stats", "client/allocation/{id}/checks"):
    routes.constant(_path)(_refusing(_NO_TASKS, 404))
routes.constant("allocation/{id}/checks")(_refusing(_NO_TASKS, 404))
routes.constant("client/{rest:path}", _ANY)(_refusing(_NO_TASKS, 400))
routes.constant("acl/{rest:path}", _ANY)(_refusing("ACL support disabled", 400))
routes.constant("quotas")(_refusing("Steppe has no quotas", 501))
for _path in (
    *(f"volume/csi/{{id:path}}/{verb}" for verb in ("create", "delete", "detach")),
    "volume/host/create",
):
    routes.constant(_path, _ANY)(_refusing("Steppe manages no storage; register a volume", 400))
