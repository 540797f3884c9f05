"""Which cards and cores a farm uses, and what its tasks see of them."""

import json
import os
import re
import shutil
import socket

import pytest
import standins
from harness import BUILD, ROOT, require

CPUS = sorted(os.sched_getaffinity(0))
VISIBILITY = (
    "${CUDA_VISIBLE_DEVICES-unset}/${ROCR_VISIBLE_DEVICES-unset}/${HIP_VISIBLE_DEVICES-unset}"
)


def slots(farm, *options, **env):
    result = farm.call(*farm.launcher, "gpufarm", "--show-slots", "--json", *options, env=env)
    return json.loads(result.stdout)


def used(farm, cards, **env):
    """The numbers of the cards that become slots."""
    addresses = [card.pci for card in cards]
    return [addresses.index(slot["pci"]) for slot in slots(farm, **env)]


def seen_by_slot(farm, count, command="gpu-task", **env):
    """Runs the command once on each slot, and returns what it printed there."""
    everyone_started = f'until [ "$(ls seen.* | wc -l)" = {count} ]; do sleep 0.01; done'
    farm.write(*[f"{command} > seen.$GPUFARM_SLOT; {everyone_started}"] * count)
    farm.run("--fresh", slots=None, env=env)
    return [(farm / f"seen.{slot}").read_text().strip() for slot in range(count)]


def refusal(farm, **env):
    farm.write("touch ran")
    message = farm.run(slots=None, status=2, env=env).stderr
    assert "--cpu-slots" in message
    assert not (farm / "ran").exists()
    return message


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_each_task_sees_exactly_its_card(farm, vendor):
    cards = standins.install(farm, 3, vendor)
    assert seen_by_slot(farm, 3) == [card.uuid for card in cards]
    report = farm.report()
    assert [slot["gpu"] for slot in report["slots"]] == [card.uuid for card in cards]
    assert all(slot["driver_version"] for slot in report["slots"])


def test_inherited_indices_are_read_in_the_inherited_order(farm):
    cards = standins.install(farm, 4)
    cards[3].set(speed=2)
    assert used(farm, cards, CUDA_VISIBLE_DEVICES="2,0", CUDA_DEVICE_ORDER="PCI_BUS_ID") == [0, 2]
    assert seen_by_slot(farm, 2, CUDA_VISIBLE_DEVICES="2,0") == [cards[1].uuid, cards[3].uuid]


def test_cuda_lists_are_read_as_the_driver_reads_them(farm):
    cards = standins.install(farm, 4)
    assert used(farm, cards, CUDA_VISIBLE_DEVICES="0,2,-1,1") == [0, 2]
    assert used(farm, cards, CUDA_VISIBLE_DEVICES=f"{cards[3].uuid},{cards[1].uuid[:8]}") == [1, 3]
    assert "names no usable GPU" in refusal(farm, CUDA_VISIBLE_DEVICES="1,1")


def test_a_healthy_host_starts_the_driver_once(farm):
    cards = standins.install(farm, 4)
    assert used(farm, cards, CUDA_VISIBLE_DEVICES="0,1,2,3") == [0, 1, 2, 3]
    assert standins.runtime_starts(farm).count("nvidia") == 1


def test_tasks_get_indices_except_under_mps(farm):
    cards = standins.install(farm, 2)
    env = {"CUDA_VISIBLE_DEVICES": cards[1].uuid, "ROCR_VISIBLE_DEVICES": "1"}
    assert seen_by_slot(farm, 1, f"echo {VISIBILITY}", **env) == ["1/unset/unset"]
    env["CUDA_MPS_PIPE_DIRECTORY"] = str(farm / "mps")
    assert seen_by_slot(farm, 1, "echo $CUDA_VISIBLE_DEVICES", **env) == [cards[1].uuid]


@pytest.mark.parametrize("listed", [False, True])
def test_every_mig_instance_is_a_slot(farm, listed):
    cards = standins.install(farm, 3)
    parent = cards[0].uuid
    for card in cards[:2]:
        card.set(pci=cards[0].pci, parent=parent, uuid=f"MIG{card.uuid[3:-1]}0")
    expected = [card.uuid for card in (cards[:2] if listed else cards)]
    env = {"CUDA_VISIBLE_DEVICES": ",".join(expected)} if listed else {}
    assert seen_by_slot(farm, len(expected), **env) == expected
    farm.write("#GPUFARM task gpus=2", "gpu-task")
    assert "MIG" in farm.run(slots=None, env=env, status=2).stderr


def test_slurms_identical_amd_lists_count_once(farm):
    cards = standins.install(farm, 4, "amd")
    names = ["ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"]
    env = dict.fromkeys(names, "2,3")
    command = f"echo $(gpu-task) {VISIBILITY} ${{GPU_DEVICE_ORDINAL-unset}}"
    assert seen_by_slot(farm, 2, command, **env) == [
        f"{cards[2].uuid} 0/2/0 unset",
        f"{cards[3].uuid} 0/3/0 unset",
    ]
    assert seen_by_slot(farm, 2, command, **env, GPUFARM_HIP_ONLY="1")[1] == (
        f"{cards[3].uuid} 3/unset/3 unset"
    )


def test_differing_amd_lists_stack(farm):
    cards = standins.install(farm, 4, "amd")
    assert used(farm, cards, ROCR_VISIBLE_DEVICES="3,1,2", HIP_VISIBLE_DEVICES="2,0") == [2, 3]
    assert used(farm, cards, ROCR_VISIBLE_DEVICES=f"{cards[2].uuid},0,0,1") == [0, 2]
    assert used(farm, cards, CUDA_VISIBLE_DEVICES="1") == [1]


def test_a_card_that_hip_passes_over_does_not_shift_the_others(farm):
    cards = standins.install(farm, 3, "amd")
    cards[0].set(fault="unsupported")
    assert seen_by_slot(farm, 2) == [cards[1].uuid, cards[2].uuid]


def test_amd_partitions_without_uuids_stay_apart(farm):
    standins.install(farm, 3, "amd", pci="0000:a1:00.0", uuid="GPU-XX")
    assert seen_by_slot(farm, 3, "echo $ROCR_VISIBLE_DEVICES") == ["0", "1", "2"]


def test_a_task_on_a_mixed_host_sees_one_make(farm):
    cards = standins.install(farm, 3, ["nvidia", "amd", "nvidia"])
    command = "{ gpu-task --vendor nvidia; gpu-task --vendor amd; true; }"
    assert seen_by_slot(farm, 3, command) == [card.uuid for card in cards]
    assert used(farm, cards, CUDA_VISIBLE_DEVICES="0") == [0]
    assert used(farm, cards, CUDA_VISIBLE_DEVICES="1", ROCR_VISIBLE_DEVICES="0") == [1, 2]


def test_cpu_slots_hide_every_card_and_load_no_driver(farm):
    standins.install(farm, 2, ["nvidia", "amd"])
    farm.write("true")
    farm.run()
    assert standins.runtime_starts(farm) == []
    farm.write("! gpu-task --vendor nvidia && ! gpu-task --vendor amd")
    farm.run()


def test_torques_gpu_file_grants_this_hosts_lines(farm):
    cards = standins.install(farm, 4)
    host = socket.gethostname()
    (farm / "gpufile").write_text(f"{host}-gpu3\n{host}0-gpu0\n{host}.example.org-gpu1\n")
    farm.env["PBS_GPUFILE"] = str(farm / "gpufile")
    assert used(farm, cards) == [1, 3]
    for number in 0, 2:  # a device cgroup renumbers the rest
        cards[number].set(node=farm / "denied")
    assert used(farm, cards) == [1, 3]


def test_a_slurm_job_without_gres_takes_cards_only_on_a_node_of_its_own(farm):
    cards = standins.install(farm, 3)
    assert used(farm, cards, SLURM_JOB_CPUS_PER_NODE=str(os.cpu_count())) == [0, 1, 2]
    assert used(farm, cards, SLURM_JOB_GPUS="0,2") == [0, 2]
    require(os.cpu_count() > 1, "needs two CPUs")
    assert "--gres=gpu" in refusal(farm, SLURM_JOB_CPUS_PER_NODE="1")


def test_cards_that_the_step_was_not_given_are_mentioned(farm):
    standins.install(farm, 2)
    farm.write("true")
    result = farm.run(slots=None, env={"SLURM_JOB_GPUS": "0,1", "CUDA_VISIBLE_DEVICES": "0"})
    assert "holds 2 GPUs, but this step was given only 1" in result.stderr


def test_the_cause_of_having_no_card_is_named(farm):
    [card] = standins.install(farm, 1)
    assert "CUDA_VISIBLE_DEVICES is empty" in refusal(farm, CUDA_VISIBLE_DEVICES="")
    assert "=NoDevFiles names no" in refusal(farm, CUDA_VISIBLE_DEVICES="NoDevFiles")
    card.set(fault="lost")
    assert "cuInit failed: unknown error (error 999)" in refusal(farm)
    card.set(node=farm / "denied")
    assert "login node" in refusal(farm)
    assert "--gres=gpu" in refusal(farm, SLURMD_NODENAME="node1")


@pytest.mark.parametrize(
    ("vendor", "fault"), [("nvidia", "lost"), ("amd", "lost"), ("nvidia", "hanging")]
)
def test_a_broken_card_does_not_hide_the_others(farm, vendor, fault):
    cards = standins.install(farm, 3, vendor)
    cards[1].set(fault=fault)
    farm.env["GPUFARM_PROBE_TIMEOUT"] = "3s" if fault == "hanging" else "1m"
    farm.write("gpu-task")
    assert "GPU cannot be opened and is left out" in farm.run(slots=None).stderr
    assert [slot["gpu"] for slot in farm.report()["slots"]] == [cards[0].uuid, cards[2].uuid]


@pytest.mark.parametrize(
    ("vendor", "properties", "status", "answer"),
    [
        ("nvidia", {}, 0, "testing"),
        ("nvidia", {"old_driver": 1}, 0, "testing"),
        ("nvidia", {"fault": "dead"}, 10, "ECC error"),
        ("nvidia", {"fault": "corrupting", "old_driver": 1}, 10, "did not keep"),
        ("nvidia", {"memory": 1000}, 13, "out of memory"),
        ("nvidia", {"pci": "0000:05:00.0"}, 10, "the card at 0000:05:00.0"),
        ("amd", {}, 0, "testing"),
        ("amd", {"fault": "corrupting"}, 10, "did not keep"),
    ],
)
def test_the_health_check_blames_only_a_faulty_card(farm, vendor, properties, status, answer):
    [card] = standins.install(farm, 1, vendor)
    address = card.pci
    card.set(**properties)
    probe = BUILD / "libexec" / "gpufarm" / "gf-probe"
    assert answer in farm.call(probe, "check", vendor, address, status=status).stdout


def cpu_numbers(text):
    spans = [[int(number) for number in span.split("-")] for span in text.split(",")]
    return [cpu for span in spans for cpu in range(span[0], span[-1] + 1)]


def test_tasks_are_bound_to_their_slots_cores(farm):
    standins.install(farm, 2)
    bound = seen_by_slot(farm, 2, "awk '/Cpus_allowed_list/ { print $2 }' /proc/self/status")
    assert bound == [slot["cpus"] for slot in slots(farm)]
    farm.launcher = ["taskset", "-c", CPUS[-1]]
    assert [slot["cpus"] for slot in slots(farm)] == [str(CPUS[-1])] * 2


@pytest.mark.mpi
def test_mpiruns_binding_is_undone_unless_the_user_chose_it(farm):
    def cpus(*launcher):
        farm.launcher = launcher
        return cpu_numbers(slots(farm, "--cpu-slots", 1)[0]["cpus"])

    require(len(CPUS) > 1, "needs two CPUs")
    assert cpus("mpirun", "-n", 1) == CPUS
    assert len(cpus("mpirun", "-n", 1, "--bind-to", "hwthread")) == 1
    assert cpus("mpirun", "-n", 1, "taskset", "-c", CPUS[0]) == CPUS[:1]
    assert cpus("taskset", "-c", CPUS[-1], "mpirun", "-n", 1) == CPUS[-1:]


@pytest.mark.mpi
@pytest.mark.parametrize("lists", [("0,1", "0,1"), ("1", "0"), ("0,1", "1"), ("", "0,1")])
def test_ranks_agree_on_cards_whatever_each_sees(farm, lists):
    cards = standins.install(farm, 2)
    (farm / "rank").write_text(
        f'lists=("{lists[0]}" "{lists[1]}")\n'
        'CUDA_VISIBLE_DEVICES=${lists[OMPI_COMM_WORLD_RANK]} exec "$@"\n'
    )
    farm.launcher = ["mpirun", "-n", 2, "--oversubscribe", "bash", "rank"]
    assert seen_by_slot(farm, 2) == [card.uuid for card in cards]


def assemble_sandbox(farm, folder):
    """A root file system with a shell, gpu-task, the stand-ins and the libraries that they need."""
    programs = ["/bin/sh", standins.LIBRARIES / "gpu-task", *standins.LIBRARIES.glob("lib*.so.*")]
    needed = re.findall(r"(/\S+) \(0x", farm.call("ldd", *programs).stdout)
    for file in {*programs, *needed}:
        copy = folder / os.path.relpath(file, "/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    for name in "dev", "etc", "proc", "sys", "tmp", "gpus", ".singularity.d/env":
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / ".singularity.d/env/90-environment.sh").write_text("export CUDA_VISIBLE_DEVICES=7\n")
    (folder / ".singularity.d/env/99-base.sh").touch()  # apptainer adds its variables at this file


@pytest.mark.external
@pytest.mark.parametrize(("vendor", "option"), [("nvidia", "--nv"), ("amd", "--rocm")])
def test_a_task_in_a_clean_container_sees_only_its_card(farm, vendor, option):
    if not shutil.which("apptainer"):
        pytest.skip("apptainer is not installed")
    cards = standins.install(farm, 2, vendor)
    assemble_sandbox(farm, farm / "image")
    enter = (
        f"apptainer -s exec {option} --cleanenv --no-privs --no-home "
        "-B gpus:/gpus --env STANDIN_GPUS=/gpus image"
    )
    if farm.call("sh", "-c", f"{enter} /bin/sh -c :", status=None).returncode:
        pytest.skip("apptainer cannot start a container here")
    farm.env["APPTAINERENV_CUDA_VISIBLE_DEVICES"] = "0,1"
    command = f"{enter} {standins.LIBRARIES}/gpu-task"
    assert seen_by_slot(farm, 2, command) == [card.uuid for card in cards]


@pytest.mark.external
@pytest.mark.parametrize(("compiler", "flags"), [("nvcc", ""), ("hipcc", "--offload-arch=gfx90a")])
def test_the_gpu_example_builds(farm, compiler, flags):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    shutil.copytree(ROOT / "examples" / "heat", farm.folder, dirs_exist_ok=True)
    farm.call("make", "-B", f"GPUCC={compiler}", f"GPUFLAGS={flags}")
    assert "usage" in farm.call("./heat", status=2).stderr
    farm.call("gpufarm", "--dry-run", "tasks.txt")
