"""The stated limits. Anything beyond one is refused at once, by name."""

MESSAGE_BYTES = 8 * 2**20  # half of what RabbitMQ 4 accepts
JOB_BYTES = 4 * 2**20  # a step's commands and environment, so that a launch fits in a message
ARRAY_TASKS = 10_000_000
ARRAY_PIECES = 100_000
INDEX = 2**31 - 1
STEPS = 20_000
PARENTS = 10_000  # jobs that one job waits for
EACH_JOINS = 32  # arrays that one array follows index by index
RESULTS = 1_000_000  # with more tasks upstream, there is no HOPQ_RESULTS
ITEMS = 1_000_000
ITEM_CHARS = 4_096
ITEMS_BYTES = 64 * 2**20
RETRIES = 1_000
PRIORITY = 1_000_000
GPUS = 1_024
NAME_CHARS = 200
NOTE_CHARS = 2_000
IDS_PER_REQUEST = 500
CPUS = 65_536
BYTES = 2**60
SECONDS = 10 * 365 * 86_400
NUMBER = 2**53 - 1  # the largest integer that every JSON parser reads exactly
PAGE_ROWS = 1_000
OUTPUT_CHUNK_BYTES = 2**20
