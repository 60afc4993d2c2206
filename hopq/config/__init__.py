"""HOPQ_HOME, and the files that configure hopq.

| Module                   | Holds                                                       |
|--------------------------|-------------------------------------------------------------|
| `home`                   | The paths inside HOPQ_HOME, and how private files are made  |
| `settings`               | settings.toml, which the daemons read                       |
| `settings_copy`          | The file that `--config` copied settings.toml from          |
| `changes`                | How two sets of settings differ, and what needs a restart   |
| `in_force`               | The note of the settings that a running daemon has          |
| `named_users`            | The users that the settings name                            |
| `credentials`            | The file with which a client or a daemon reaches the broker |
| `cluster_file`           | cluster.json, which records what `hopq up` was asked for    |
| `locks`                  | Which process is using a journal, a spool or a broker       |
| `network_fs`             | Whether other hosts may have mounted a folder too           |
| `text_file`, `toml_file` | Reading any file that a user writes                         |
| `system`                 | The names of the operating system and of the current user   |
"""
