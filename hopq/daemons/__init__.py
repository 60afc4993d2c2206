"""Starts the daemons, whose own code is in `actors`, `node_worker` and `broker`.

| Module             | Does                                                                 |
|--------------------|----------------------------------------------------------------------|
| `foreground`       | Reads settings and credentials, claims a folder, and runs a daemon   |
| `reloading`        | Puts a changed settings file in force in a running daemon            |
| `hangups`          | Handles SIGHUP, which asks for a reload unless a terminal has closed |
| `user_checks`      | Finds misspelt users in the settings, and a want of administrators   |
| `settings_review`  | Says how the settings files differ from what is in force             |
| `metrics_endpoint` | Serves a daemon's metrics and health over HTTP while it runs         |
| `logs`             | Formats a daemon's log as text or JSON                               |
| `backups`          | Backs up and restores a head: its journal and its files              |
| `head_files`       | Chooses the files that a backup holds, and puts them back            |
"""
