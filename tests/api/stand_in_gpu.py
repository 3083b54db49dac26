"""A stand-in for CUDA. It shows what the recording code asks of torch, and not what a GPU would answer."""

import os
from types import SimpleNamespace


class StandInGpu:
    STEP_MS = 7
    CAPACITY = 80 << 30

    def __init__(self, monkeypatch):
        import torch

        from reportgen.capture import clock, devices, profiler

        self.log = log = []
        self.history = False
        kinds, gpu = torch.profiler.ProfilerActivity, self

        class Profile(torch.profiler.profile):
            def __init__(self, activities, **arguments):
                super().__init__(activities=[kinds.CPU], **arguments)
                self.asked = activities[-1].name

            def start_trace(self):
                log.append(f"start on {self.asked}")
                super().start_trace()

            def stop_trace(self):
                log.append(f"stop with teardown {os.environ.get('TEARDOWN_CUPTI')}")
                super().stop_trace()

        def record_history(enabled="all", **_):
            gpu.history = bool(enabled)
            log.append("history on" if enabled else "history off")

        def snapshot():
            log.append("snapshot")
            block = {
                "address": 0,
                "size": 512,
                "requested_size": 512,
                "state": "active_allocated",
                "frames": [],
            }
            sizes = {"total_size": 512, "allocated_size": 512, "active_size": 512, "requested_size": 512}
            segment = {"device": 0, "address": 0, "stream": 0, "segment_type": "small", "blocks": [block]}
            return {"segments": [segment | sizes], "device_traces": [[]]}

        def used(index):
            assert index in (self.index, f"cuda:{self.index}"), "this would take memory on an unused GPU"

        def wait(device):
            used(device)
            self.is_behind = False
            log.append("wait")

        def memory_stats(index):
            allocated = self.allocated if index == self.index else {"current": 0, "peak": 0}
            return {"allocated_bytes": {"all": allocated}}

        # The tensors are on the second GPU, which is not the current one.
        self.index, self.allocator, self.is_behind = 1, "native", False
        self.allocated = {"current": 512, "peak": 2048}
        self.event = event = SimpleNamespace(
            record=used,
            synchronize=lambda: None,
            query=lambda: not self.is_behind,
            elapsed_time=lambda _: self.STEP_MS,
        )
        self.torch = SimpleNamespace(
            autograd=torch.autograd,
            distributed=torch.distributed,
            OutOfMemoryError=torch.OutOfMemoryError,
            AcceleratorError=torch.AcceleratorError,
            empty=torch.empty,
            zeros=lambda _, device: used(device),
            version=SimpleNamespace(cuda="12.8"),
            _C=SimpleNamespace(_autograd=torch._C._autograd, _cuda_isHistoryEnabled=lambda: self.history),
            cuda=SimpleNamespace(
                is_initialized=lambda: True,
                is_current_stream_capturing=lambda: False,
                current_device=lambda: 0,
                device_count=lambda: 2,
                current_stream=lambda index: index,
                get_allocator_backend=lambda: self.allocator,
                get_device_properties=lambda _: SimpleNamespace(total_memory=self.CAPACITY),
                memory_stats_as_nested_dict=memory_stats,
                synchronize=wait,
                Event=lambda enable_timing: event,
                memory=SimpleNamespace(_record_memory_history=record_history, _snapshot=snapshot),
            ),
            profiler=SimpleNamespace(
                ProfilerActivity=kinds,
                profile=Profile,
                record_function=torch.profiler.record_function,
                supported_activities=lambda: {kinds.CPU, kinds.CUDA},
            ),
        )
        for module in (clock, devices, profiler):
            monkeypatch.setattr(module, "torch", self.torch)
        monkeypatch.setattr(devices, "_TEARDOWN_PAUSE_SECONDS", 0)
        monkeypatch.delenv("TEARDOWN_CUPTI", raising=False)
