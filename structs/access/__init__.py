"""Who acts on a cluster, and the tokens by which a server knows them."""

# ruff: noqa: F401
from .actors import ANONYMOUS, Actor, ActorRole, ActorRoleName, acting, current_actor
from .tokens import SECRET_PREFIX, AccessToken, NewToken
