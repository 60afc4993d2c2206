"""The stages of a pass. docs/placement.md says which stage a new rule belongs to.

`main_pass` takes the waiting tasks as `order` sorts them, and puts each through four stages:

1. Filter   `filters`       Which nodes may run the task?
2. Rank     `ranking`       Which of those nodes is best?
3. Reserve  `reservations`  Must room be kept for an earlier task that this one would pass?
4. Grant    `grants`        Count the task against its node, its pools and its user's share.

`preemption` then makes room for the tasks that still wait. It has `victims` choose whom to stop,
and notes the room in `earmarks`, so that `kept_room` keeps it from other tasks in later passes.
`backlog` sends short tasks ahead to busy nodes. `late_launches` takes back the grants that no
longer fit before an advance reservation. `forecast` tells reservations when room will come free.
`context` bundles the state that all of them read.

`rivals` finds the waiting steps that a backlog must not pass, and `dead_ends` the steps that have
no node left.

The other files hold no rules, and only bound the work. `walk` goes through the steps in order and
skips those that cannot run, by their `summaries`. `sweep` lets a long walk go on in the next pass.
`filter_cache` remembers between passes which nodes the filters allow, and `pass_caches` saves one
pass from repeating a search. `lineup` keeps the users and projects in order between passes.
`node_masks` makes sets of nodes cheap.
"""
