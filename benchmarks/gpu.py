"""Forward trees on a CUDA device: python -m benchmarks.gpu STATES.npy, of shape [layers, n, d]."""

import sys
import timeit

import numpy as np
import torch

import structlens_fast as sl
from benchmarks.test_forward_trees import torch_loop


def main(path):
    real = torch.from_numpy(np.load(path)).cuda()
    cases = {"real": real, "real, layers joined": torch.cat(list(real), dim=1)[None]}
    for n, d in [(4096, 4096), (32_768, 4096)]:
        cases[f"Gaussian {n}"] = torch.randn(1, n, d, device="cuda").bfloat16()
    print(torch.cuda.get_device_name(), sl.build_info()["isa"])
    print("| States | On the GPU, ms | MB | Copied to the CPU, ms | torch loop, ms | Its errors |")
    for name, x in cases.items():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        heads = sl.forward_trees(x)
        megabytes = (torch.cuda.max_memory_allocated() - before) / 2**20
        assert (heads == sl.forward_trees(x.cpu())).all()
        contenders = [
            lambda x=x: sl.forward_trees(x),
            lambda x=x: sl.forward_trees(x.cpu()),
            lambda x=x: torch_loop(x.float()).cpu(),
        ]
        ours, cpu, loop = (1e3 * min(timeit.repeat(f, number=1, repeat=5)) for f in contenders)
        wrong = (contenders[2]().numpy() != heads).sum()
        print(
            f"| {name}, {list(x.shape)} | {ours:.1f} | {megabytes:.0f} | {cpu:.1f} "
            f"| {loop:.1f} | {wrong} |"
        )


if __name__ == "__main__":
    main(sys.argv[1])
