"""How large things may be. Each limit is well above real use."""

NAME_BYTES = 255
AMOUNT = 2**31 - 1
MAX_PORT = 65535
WHOLE_DEVICE = 1000
"""The millicores of one card."""
NESTING = 100
JOB_BYTES = 4 * 2**20
ALLOCS_IN_JOB = 100_000
GROUPS_IN_JOB = 1000
TASKS_IN_GROUP = 100
CAUSES_OF_JOB = 10_000
CRONS = 100
CRON_LENGTH = 1000
PAYLOAD_BYTES = 16_384
NOTE_BYTES = 16_384
"""Free text beside a change: a drain's meta, a tag's description, a scaling message."""
NODES_IN_FILE = 100_000
NODES_BYTES = 128 * 2**20
"""The nodes of one registration, once every entry is expanded."""
CORES_IN_NODE = 4096
TILES_IN_CARD = 32
NAMED_RESOURCES = 100
GPU_MODELS = 32
DEVICES_IN_GROUP = 1024
DEVICES_IN_FILE = 1_000_000
QUEUES = 10_000
LEVELS = 16
BUCKETS = 5000
