"""The command of a job that `hopq shell` submits."""

# SHELL may name a shell that the node lacks, or be unset, as from Windows. The account's shell
# then runs as at a login, unless it is one that refuses logins.
USERS_SHELL = (
    'case $SHELL in *nologin|*false) ;; *) [ -x "$SHELL" ] && exec "$SHELL";; esac; '
    'SHELL=$(getent passwd "$(id -u)" | cut -d: -f7); '
    "case $SHELL in *nologin|*false|'') SHELL=/bin/bash;; esac; "
    '[ -x "$SHELL" ] || SHELL=/bin/sh; export SHELL; exec "$SHELL" -l'
)
