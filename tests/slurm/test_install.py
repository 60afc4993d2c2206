"""`hopq slurm install`."""

from hopq.slurm.commands import unavailable


def test_the_programs_are_installed_again_but_never_over_a_real_slurm(slurm):
    folder = slurm.work / "my bin"
    for _ in range(2):
        slurm.cluster.hopq("slurm", "install", folder)
    names = "sacct sacctmgr salloc sbatch scancel scontrol seff sinfo squeue sreport srun sshare"
    names += " sstat"
    assert {path.name for path in folder.iterdir()} == {*names.split(), *unavailable.INSTEAD}

    (folder / "seff").write_text("the site's own")
    assert "seff" not in slurm.cluster.hopq("slurm", "install", folder).stdout
    assert (folder / "seff").read_text() == "the site's own"

    (folder / "sbatch").unlink()
    (folder / "srun").write_text("the real one")
    assert "srun exists" in slurm.cluster.hopq("slurm", "install", folder, status=1).stderr
    assert (folder / "srun").read_text() == "the real one"
    assert not (folder / "sbatch").exists()


def test_a_command_with_no_stand_in_says_what_to_use(slurm):
    said = slurm.run("sbcast", "a", "b", status=1).stderr
    assert said.startswith("sbcast: error: this cluster runs hopq, which has no sbcast: a job runs")
