#!/bin/sh
# A task that uses two things which some other service runs for it, outside its process tree.
#
#   hopq submit --on-stop 'rm -f "$HOPQ_TASK_ID.checkout"' -- sh outside_processes.sh server.pid
#
# One is a server whose pid is known, so the task adopts it. The other has no process that hopq
# could reach, as with a floating licence or a container, so on_stop gives it back.
set -eu

hopq adopt "$(cat "$1")"

touch "$HOPQ_TASK_ID.checkout"
sleep 600 # the real work
rm "$HOPQ_TASK_ID.checkout"
