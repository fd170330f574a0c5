"""What a rank's host does must not grow with the size of the job."""

from collections import Counter

from harness import Layout, assert_close
from interruptions import file_fault


def test_sixteen_ranks_train_over_tcp_with_few_descriptors(experiment):
    job = experiment("llama")
    tcp = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
    line, output, env = job.invocation("train.steps=2", layout=Layout(data=16, zero=1), env=tcp)
    program = line.index("16") + 1
    line[program:program] = ["sh", "-c", 'ulimit -S -n 31 && exec "$@"', "sh"]
    assert_close(job.execute(line, output, env).succeeded(), job.train("train.steps=2"))


def test_a_resumed_rank_opens_only_its_own_shard(experiment):
    job, layout = experiment("llama"), Layout(data=4, zero=1)
    job.train("train.steps=1", layout=layout, output="run")
    log = job.folder / "reads"
    job.train("train.steps=2", layout=layout, output="run", env=file_fault("^open .*step-0*1/shard", log=log))
    shards = Counter((line.split()[0], line[-len("0.safetensors")]) for line in log.read_text().splitlines())
    assert shards.keys() == {(str(rank), str(rank)) for rank in range(4)}
