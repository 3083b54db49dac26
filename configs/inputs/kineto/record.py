"""Records the example traces and those of tests/kineto/traces. Needs a CUDA device.

python configs/inputs/kineto/record.py FOLDER
"""

import gzip
import re
import sys
import time
from pathlib import Path

import torch
from net import Classifier
from torch.profiler import ProfilerActivity, profile, record_function, schedule


def record(path, step, steps=4, **options):
    for _ in range(5):
        step(-1)
    torch.cuda.synchronize()
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA]
    plan = schedule(wait=0, warmup=2, active=steps, repeat=1)
    with profile(activities=activities, schedule=plan, **options) as profiler:
        for number in range(2 + steps):
            step(number)
            if number == 1:
                torch.cuda.synchronize()
            profiler.step()
    profiler.export_chrome_trace(str(path))
    path.with_suffix(".json.gz").write_bytes(gzip.compress(scrubbed(path).encode(), mtime=0))
    path.unlink()
    return profiler


def scrubbed(path):
    """The trace without the name and the folders of the machine."""
    text = path.read_text(encoding="utf-8").replace(str(path), path.name)
    text = re.sub(r'"host_name": *"[^"]*"', '"host_name": "host"', text)
    return re.sub(r'(?<=[";])/[^";]*/(?=[^/";]+\.py)', "", text)


def training(regressed):
    """The regressed run decodes its batch in the loop, does not pin it, and runs without autocast."""
    torch.manual_seed(0)
    model = Classifier().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    images, labels = torch.randn(256, 3, 128, 128), torch.randint(100, (256,))
    if not regressed:
        images, labels = images.pin_memory(), labels.pin_memory()

    def load_batch():
        with record_function("load_batch"):
            time.sleep(0.045 if regressed else 0.006)
            return images, labels

    def train_step(number):
        inputs, targets = (tensor.cuda(non_blocking=True) for tensor in load_batch())
        with record_function("forward"), torch.autocast("cuda", torch.bfloat16, enabled=not regressed):
            loss = torch.nn.functional.cross_entropy(model(inputs), targets)
        with record_function("backward"):
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return train_step


def products(fault):
    """A step of matrix products that keeps the device busy, but for the one fault."""
    size, dtype = (4096, torch.float32) if fault == "fp32" else (8192, torch.bfloat16)
    matrix = torch.randn(size, size, device="cuda", dtype=dtype)
    batch = torch.randn(2**23 if fault == "pageable" else 2**18, pin_memory=fault != "pageable")
    small = torch.zeros(16, device="cuda")
    loader = iter(torch.utils.data.DataLoader(Samples(0.02 if fault == "input_stall" else 0)))

    def step(number):
        next(loader)
        batch.cuda(non_blocking=True)
        for _ in range(24 if fault == "outlier" and number == 4 else 6):
            product = matrix @ matrix
            if fault == "sync":
                product[0, 0].item()
            time.sleep(0.0005)  # Host work, which the device hides unless the host has waited for it.
        if fault == "tiny_kernels":
            torch.cuda.synchronize()
            for _ in range(300):
                small.add_(1)

    return step


class Samples(torch.utils.data.Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 100

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return index


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for fault in ("healthy", "input_stall", "sync", "tiny_kernels", "fp32", "pageable", "outlier"):
        record(folder / f"{fault}.json", products(fault))
    everything = {"record_shapes": True, "with_stack": True, "profile_memory": True}
    for name in ("train", "train_slow"):
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        profiler = record(folder / f"{name}.json", training(name == "train_slow"), steps=5, **everything)
        # torch's own figures, which the tests compare with.
        print(name, "peak bytes", torch.cuda.max_memory_allocated())
        for row in sorted(profiler.key_averages(), key=lambda row: -row.self_device_time_total):
            if row.key.startswith("aten::") and row.self_device_time_total > 2000:
                print(f"  {row.key}: {row.self_device_time_total:.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
