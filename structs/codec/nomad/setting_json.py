"""Being merged into api_settings.py."""

from .api_settings import (  # noqa: F401
    changed_usage,
    csi_volume_from_api,
    host_volume_from_api,
    namespace_from_api,
    node_pool_from_api,
)
