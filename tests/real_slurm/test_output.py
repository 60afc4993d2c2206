"""The commands that look and steer print the same on both, and succeed and fail alike."""

from tests.real_slurm.sides import assert_same

QUEUE = """
submit run -J a-name-that-is-long -t 90 --mem 100 -c 2 --comment 'a note' --wrap 'sleep 600'
submit arr -J array -a 0-9%1 --wrap 'sleep 600'
submit hold -H -t 2-0 --mem-per-cpu 200 --wrap true
submit step -H -a 1-99:2 -w n1 --nice=7 --no-requeue --wrap true
submit dep -d afterok:$run --wrap true
submit big -c 4 --wrap true
all=$run,$arr,$hold,$step,$dep,$big
await 'None None Dependency Resources' squeue -hSi -o %r -j $run,${arr}_0,$dep,$big
await JobArrayTaskLimit squeue -h -t pd -o %r -j $arr
"""
ENDINGS = """
submit good -J good --comment hi -t 5 --wrap true
submit bad --mem 64 --wrap 'exit 3'
submit shot --wrap 'kill -9 $$'
submit gone --wrap 'exec sleep 600'
submit arr -a 1-2 --wrap 'exit $((SLURM_ARRAY_TASK_ID - 1))'
reach $gone R; scancel $gone
reach $good CD; reach $bad F; reach $shot F; reach $gone CA; reach $arr 'CD F'
all=$good,$bad,$shot,$gone,$arr
"""


def test_squeue(both):
    script = """
        show squeue -S t,i; show squeue -l -S t,-i; show squeue -r -j $arr; show squeue --start -S i
        show squeue -S t,i -o '%c|%d|%f|%g|%h|%i|%j|%k|%l|%m|%n|%o|%q|%r|%t|%u|%v|%w|%x|%y|%z'
        show squeue -S t,i -o '%b|%B|%C|%D|%E|%F|%G|%H|%K|%N|%O|%P|%R|%T|%U|%V|%W|%X|%Y|%Z'
        show squeue -j $run,$hold -o 'a %5j|%.30j|%.2T|%e|%S z'
        show squeue -j $run -O jobid,name:8,statecompact:.5,reason:10x,numtasks:,stdout:,requeue
        show squeue --noheader -o '%i %t' -t all -u root -n array
        show squeue -h -o %i -j ${arr}_3; show squeue -h -t R,cg -S i -o %i; show squeue -p none
        show squeue --me -w n1 -S i -o %i; show squeue -j 999998,999999; show squeue -j 999999
        SQUEUE_FORMAT='%j %u' show squeue -j $run; SLURM_TIME_FORMAT=%Y show squeue -j $run -o %V
        try squeue -j x; try squeue -t sleeping; try squeue -w n9; try squeue --colour
        try squeue $run; try squeue -l -o %i; try squeue -V
    """
    assert "(JobArrayTaskLimit)" in both.agree(QUEUE + script)


def test_scontrol_show(both):
    """hopq prints fewer keys. Those that it does have the same order and values."""
    script = "for each in $run $hold $dep; do scontrol show job $each; done\n"
    script += "scontrol show node n1; scontrol show partition main"
    own = {"Priority", "Account", "AllocNode:Sid", "EligibleTime", "CPULoad", "FreeMem", "Version"}
    own |= {"NodeAddr", "NodeHostName", "MaxNodes", "DefMemPerNode"}
    own |= {"AvailableFeatures", "ActiveFeatures"}  # hopq's nodes have the label os
    slurm, hopq = (
        [[word.partition("=")[::2] for word in text.split()] for text in output.split("\n\n")]
        for output in both.run(QUEUE + script)
    )
    assert len(slurm) == len(hopq) == 6
    for theirs, ours in zip(slurm, hopq, strict=True):
        keys = dict(ours).keys() - own
        assert_same(*(["=".join(w) for w in words if w[0] in keys] for words in (theirs, ours)))


def test_sacct(both):
    script = """
        sacct() { command sacct "$@" | sed 's/ by 0//; s/CANCELLED+/ CANCELLED/'; }
        accounted $gone 'CANCELLED CANCELLED'; accounted $shot 'FAILED CANCELLED'
        accounted $arr 'COMPLETED COMPLETED FAILED FAILED'; accounted $bad 'FAILED FAILED'
        show sacct -j $all -o jobid,jobname,partition,alloccpus,state,exitcode
        show sacct -X -b -j $all; show sacct -P -b -j $bad -n
        show sacct -Xpb -j $good --delimiter=,
        show sacct -o JobID,State,NodeList --parsable2 -j $good -j $arr
        show sacct -j $good -o jobidraw,elapsed,cputime,nnodes,ncpus,reqmem,timelimit,timelimitraw
        show sacct -j $good -o submit,start,end,user,uid,group,qos,comment,ntasks,cluster,reason
        show sacct -XP -j $bad -o reqtres,alloctres,workdir,derivedexitcode,reqcpus,allocnodes
        show sacct -X -j $good -o 'jobid%20,jobname%-20,state%4,Elap' --units=G -o reqmem
        show sacct -X -j ${arr}_2 -o jobid; show sacct -P -j $good.batch -o jobid,jobname
        show sacct -j $good.0 --format=Reason --noheader; show sacct -j 999999
        show sacct -XP --name good -S now-1hour -E now -o jobid
        show sacct -XP -j $all -s f,cd -S now-1hour -E now -o jobid
        unset -f sacct
        try sacct -o colour; try sacct -j x; try sacct -s sleeping; try sacct -S sometime
        try sacct -nu root -o Account%256 '|' tail -1
        show squeue -t all -j $all -S i -o '%i %t %T %N'
    """
    assert "FAILED      3:0" in both.agree(ENDINGS + script)


def test_sinfo_and_draining(both):
    script = """
        show sinfo; submit run -c 3 --wrap 'sleep 600'; reach $run R
        show sinfo; show sinfo -N; show sinfo -Nl | cut -c1-73; show sinfo -s; show sinfo -o %P
        sinfo -l | tail -2 | cut -c1-27,38-; show sinfo -R; show sinfo -t down; show sinfo -p none
        show sinfo -o '%a|%c|%m|%t|%z|%A|%C|%D|%E|%F|%G|%H|%N|%R|%T|%X|%Y|%Z'
        show sinfo -O partition:10,nodelist:.8,statelong,cpusstate,memory,allocmem
        try scontrol update nodename=n1 state=drain; try scontrol update nodename=n1 state=resume
        try scontrol update nodename=n9 state=drain reason=x; try sinfo -t sleeping
        show scontrol update NodeName=n1 State=DRAIN Reason='bad disk'
        show sinfo; show sinfo -R; show sinfo -Rl; show sinfo -t drain -o '%T %C %F'
        scancel $run; reach $run CA; show sinfo -o '%t %T %C %F'
        show scontrol update NodeName=n1 State=RESUME; await idle sinfo -ho %t
        show scontrol show hostnames 'n[01-03,7],m1'; show scontrol show hostname 'a[1-2]b[3-4]'
        show scontrol show hostlist n1,n2,n3,m01,m02,n5; show scontrol show hostlistsorted n3,m1,n2
        show scontrol show node n9; show scontrol show partition none; show scontrol show job 999999
        scontrol show config | grep -E '^(ClusterName|JobRequeue|MinJobAge) '
        show sacctmgr show cluster format=cluster; show sacctmgr -P show qos format=name
    """
    assert "drng" in both.agree(script)


def test_holding_requeuing_and_canceling(both):
    script = """
        why() { show squeue -hr -t all -S i -o '%i %T' -j $1; }
        show scontrol hold $big; await JobHeldAdmin squeue -ho %r -j $big
        show scontrol uhold $big; await JobHeldUser squeue -ho %r -j $big
        show scontrol requeuehold $run
        await 'PD job requeued in held state' squeue -ho '%t %r' -j $run
        show scontrol requeue $dep; show scontrol requeue 999999
        show scontrol update jobid=$hold timelimit=100; show squeue -ho %l -j $hold
        show scontrol release $hold; reach $hold CD
        try scontrol hold $hold; try scontrol release 999999; try scontrol hold; try scontrol dance
        show scancel ${arr}_[5-9]; show squeue -h -t pd -o %i -j $arr
        show scancel -t pending $arr; show squeue -h -o %i -j $arr
        show scancel $step $run; why $run; show squeue -h -t all -o '%i %T' -j $step
        await DependencyNeverSatisfied squeue -ho %r -j $dep
        show scancel $run; show scancel 999999; show scancel -n nothing
        show scancel -s USR1 999999; show scancel -Q -s USR1 999999; show scancel
        try scancel x; try scancel -s LOUD $dep; try scancel -t sleeping
    """
    assert "[1]" in both.agree(QUEUE + script)


def test_a_request_is_shown_apart_from_its_grant(both):
    script = r"""
        keys() { scontrol show job $1 | grep -oE "\b($2)=\S+" | xargs; }
        asked='NumCPUs|NumTasks|CPUs/Task|MinCPUsNode|MinMemoryNode|OverSubscribe|TimeLimit'
        submit whole -H --exclusive -c 2 --mem 100 -t 0 --wrap 'sleep 600'; keys $whole $asked
        scontrol release $whole; reach $whole R; keys $whole $asked
        show squeue -h -j $whole -o '%C %c %h %m %l'
        submit later --begin 2040-01-02T03:04:05 --wrap true
        await BeginTime squeue -h -o %r -j $later
        SLURM_TIME_FORMAT=%Y/%m/%d_%H.%M.%S keys $later 'EligibleTime|StartTime'
    """
    assert "StartTime=2040/01/02_03.04.05" in both.agree(script)


def test_scontrol_update(both):
    """The job waits for another. A hold would not do, since these updates can lift it in Slurm."""
    script = """
        export SLURM_TIME_FORMAT=%Y/%m/%d_%H.%M
        update() {
            try scontrol update jobid=$1 "${@:2}"; squeue -h -j $1 -o '%K|%j|%l|%C|%m|%y|%k'
        }
        submit gate -H --wrap true
        submit one -d $gate -t 10 --mem 100 -o out --wrap 'echo $SLURM_JOB_NAME $SLURM_MEM_PER_NODE'
        for words in JobName=new Name=newer MinMemoryNode=300 NumCPUs=2 Nice=5 Nice Comment=note \\
            TimeLimit=+5 TimeLimit=-3 TimeLimit+=1 TimeLimit=-60 TimeLimit=UNLIMITED TimeLimit=7 \\
            MinMemoryNode=lots Colour=red StartTime=sometime
        do update $one $words; done
        try scontrol update jobid=$one StartTime=2040-01-02T03:04
        scontrol release $gate; reach $gate CD; await BeginTime squeue -h -o %r -j $one
        scontrol show job $one | grep -oE 'EligibleTime=\\S+'
        try scontrol update jobid=$one StartTime=now; reach $one CD; cat out
        try scontrol update jobid=$one TimeLimit=9; try scontrol update jobid=999999 Nice=1

        submit arr -a 1-4%1 -t 10 --wrap 'sleep 600'; reach $arr 'R PD PD PD'
        scontrol update jobid=$arr ArrayTaskThrottle=3 >/dev/null; reach $arr 'R R R PD'
        submit run -t 10 --wrap 'sleep 600'; reach $run R
        for words in TimeLimit=+5 JobName=renamed MinMemoryNode=200 NumCPUs=2
        do update $run $words; done
    """
    assert "|renamed|15:00|1|" in both.agree(script)


def test_reservations(both):
    script = """
        create() { show scontrol create reservation nodes=ALL users=root "$@"; }
        show sinfo -T; show scontrol show reservation; show scontrol show reservation none
        create reservation=repair starttime=now+1hour duration=90 flags=maint; show sinfo -T
        scontrol show res repair | grep -oE '\\b(Duration|Node[sC].*Features|Flags|State)=\\S+'
        submit long -t 200 --wrap true
        await 'ReqNodeNotAvail, Reserved for maintenance' squeue -h -o %r -j $long
        try scontrol create reservation nodes=n1 users=root starttime=now
        try scontrol create reservation=repair nodes=n1 users=root starttime=now+1day duration=1
        try sbatch --reservation none --wrap true; try scontrol delete reservation=none
        scancel $long; reach $long CA; show scontrol delete ReservationName=repair
        create reservation=now starttime=now duration=5 flags=maint,ignore_jobs
        await maint sinfo -h -o %t; show sinfo -o '%t %T %C %F'
        show scontrol delete reservation now
    """
    assert "Flags=MAINT" in both.agree(script)


def test_the_headings_of_accounting_reports(both):
    script = """
        for report in 'cluster utilization' 'cluster AccountUtilizationByUser' 'user top' \\
            'cluster UserUtilizationByAccount' '-t hourper user top topcount=3' '-P -T cpu user top'
        do sreport $report | head -5; done
        for words in account user 'user withassoc' 'account withassoc'
        do sacctmgr show $words | head -2; done
    """
    assert "Top 3 Users" in both.agree(script)


def test_the_rows_of_steps(both):
    script = """
        submit job -n2 -J whole job; await RUNNING sacct -nP -o state -j $job.3
        show sstat -a -n -P -o jobid -j $job.3; sstat -j $job | head -2
        touch go; await COMPLETED sacct -XnP -o state -j $job
        await 'COMPLETED COMPLETED COMPLETED FAILED CANCELLED COMPLETED' sacct -nP -o state -j $job
        sacct -nP -o jobid,jobname,state,exitcode,ncpus,ntasks,partition,reqmem -j $job | tail -n +2
        show sacct -nP -o jobid -j $job.1; try sstat -j $job; try sstat
    """
    job = """#!/bin/sh
        export SLURM_EXACT=1  # hopq's steps always take only the CPUs of their ranks
        srun -n1 -J first true
        srun -n1 sh -c 'exit 3'
        srun -n1 sh -c 'kill -USR1 $$'
        srun sh -c 'until [ -e go ]; do sleep 0.1; done'
    """
    assert ".1|sh|FAILED|3:0|1|1||" in both.agree(script, job=job)
