"""What the command lines print, and how they behave at a terminal.

Both `hopq.cli` and `hopq.slurm` use this package. Results go to stdout, and everything else to
stderr. Job names, notes and other text that users wrote go through `printing`, which escapes
control codes. Only a task's own output is passed through unchanged.

foreground, follower   stream a job until it ends, for `hopq run` and `srun`
waiting                waits for jobs, with a progress bar
why, details, tables   the output of `hopq why`, of `hopq show`, and of the listings
policy_tables          the output of `hopq partitions`, `hopq projects` and `hopq reservation`
node_ranges            writes a list of nodes as ranges
describe               short phrases for holds, stops, counts and the like
printing               writes lines, tables and JSON
process                standard streams, signals and exit statuses
"""
