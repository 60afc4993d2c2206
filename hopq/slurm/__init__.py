"""Slurm's commands (`sbatch`, `squeue` and the rest), built on hopq's public client.

The scheduler knows nothing about Slurm. `sbatch` turns a script and its options into an ordinary
hopq job, whose command is a short shell *launcher* that sets Slurm's variables and then becomes the
script. What Slurm records about a job and hopq does not, such as its comment, is kept in the job's
annotations. The listing commands read jobs back and translate them.

Some words differ. A Slurm *job* is one hopq task, so a Slurm array is one hopq job. A Slurm *step*
is one call of `srun` inside a job, and has nothing to do with a step of a hopq workflow. What Slurm
calls the tasks of a step are called *ranks* here. An *account* is a hopq project. A *partition* is
one of the scheduler's, or while its settings declare none, the set of nodes that have certain
labels.

Three rules hold throughout. Every option is honoured, or ignored because it changes nothing here,
or refused with a reason. Output and errors that tools parse keep Slurm's exact words. And
`entry.run` keeps its name and place, because the programs that `install` has already written import
it.

commands/   one module for each program, with `main(words) -> int`
submit/     turns a script and its options into a hopq job
steps/      runs the ranks of an `srun` on its job's node
listing/    finds jobs, nodes, accounts and usage, and formats them as Slurm does
options/    parses command lines
mapping/    says what Slurm's states, partitions, refusals, signals and variables are in hopq
notation/   reads and writes Slurm's times, sizes, ids, host lists and file patterns
"""
