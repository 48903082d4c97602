"""Nomad's routes for what Steppe does not have, answered so that its clients carry on."""

from collections.abc import Callable
from typing import NoReturn

from ..calls import Call, Refusal
from ..routing import PUT, Routes

routes = Routes()
_ANY = ("GET", "DELETE", *PUT)
_NO_TASKS = "Steppe runs no tasks; ask the executor that does"


def _refusing(text: str, status: int) -> Callable[[Call, object], NoReturn]:
    def refuse(_: Call, __: object) -> NoReturn:
        raise Refusal(text, status)

    return refuse


for _path in (
    *("vars", "services", "scaling/policies", "allocation/{id}/services"),
    *("job/{id:path}/services", "job/{id:path}/actions"),
):
    routes.read(_path)(lambda _, __: [])

# Nomad's command line shows a 404 of these as a warning, and goes on.
for _path in ("client/stats", "client/allocation/{id}/stats", "client/allocation/{id}/checks"):
    routes.read(_path)(_refusing(_NO_TASKS, 404))
routes.read("allocation/{id}/checks")(_refusing(_NO_TASKS, 404))
routes.work("client/{rest:path}", _ANY)(_refusing(_NO_TASKS, 400))
routes.work("acl/{rest:path}", _ANY)(_refusing("ACL support disabled", 400))
routes.read("quotas")(_refusing("Steppe has no quotas", 501))
for _path in ("volume/csi/{id:path}/create", "volume/csi/{id:path}/delete", "volume/host/create"):
    routes.work(_path, _ANY)(_refusing("Steppe provisions no storage; register a volume", 400))
