"""Compiles the examples in this folder. It needs Python 3.10 with `tpu_mlir[onnx]`, and no weights.

The model is a small U-Net. The worse one also keeps its first feature map for a sum at the very end.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

SIDE = 256


class Graph:
    def __init__(self):
        self.nodes, self.weights = [], []
        self._random = np.random.default_rng(0)

    def op(self, kind, name, *inputs, **attributes):
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def weight(self, name, *shape):
        self.weights.append(numpy_helper.from_array(self._random.normal(0, 0.1, shape).astype("f"), name))
        return name

    def conv(self, name, source, channels_in, channels_out, kernel=3):
        filters = self.weight(f"{name}.weight", channels_out, channels_in, kernel, kernel)
        bias = self.weight(f"{name}.bias", channels_out)
        return self.op("Conv", name, source, filters, bias, kernel_shape=[kernel] * 2, pads=[kernel // 2] * 4)

    def block(self, name, source, channels_in, channels_out):
        first = self.op("Relu", f"{name}.act1", self.conv(f"{name}.conv1", source, channels_in, channels_out))
        return self.op("Relu", f"{name}.act2", self.conv(f"{name}.conv2", first, channels_out, channels_out))


def segmenter(long_residual):
    graph, widths = Graph(), (16, 32, 64, 128)
    x = stem = graph.op("Relu", "stem.act", graph.conv("stem.conv", "image", 3, 16))
    skips = []
    for level, width in enumerate(widths):
        if level:
            x = graph.op("MaxPool", f"down{level}.pool", x, kernel_shape=[2, 2], strides=[2, 2])
        x = graph.block(f"down{level}", x, widths[max(level - 1, 0)], width)
        skips.append(x)
    for level in (2, 1, 0):
        width = widths[level]
        filters = graph.weight(f"up{level}.grow.weight", 2 * width, width, 2, 2)
        x = graph.op("ConvTranspose", f"up{level}.grow", x, filters, kernel_shape=[2, 2], strides=[2, 2])
        x = graph.block(
            f"up{level}", graph.op("Concat", f"up{level}.join", skips[level], x, axis=1), 2 * width, width
        )
    if long_residual:
        x = graph.op("Add", "head.residual", x, stem)
    graph.op("Softmax", "classes", graph.conv("head.conv", x, 16, 4, kernel=1), axis=1)
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, channels, SIDE, SIDE])]
        for name, channels in (("image", 3), ("classes", 4))
    ]
    model = helper.make_graph(graph.nodes, "segmenter", *ends, graph.weights)
    return helper.make_model(model, opset_imports=[helper.make_opsetid("", 13)])


def compile_model(model, name, options=""):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "net.onnx"))
        for command in (
            "model_transform --model_name segmenter --model_def net.onnx --mlir net.mlir",
            f"model_deploy --mlir net.mlir --chip bm1684x --quantize F16 --model net.bmodel {options}",
        ):
            subprocess.run(command.split(), cwd=folder, check=True)
        shutil.copy(Path(folder, "segmenter_bm1684x_f16_final.mlir"), Path(__file__).with_name(name))


if __name__ == "__main__":
    compile_model(segmenter(long_residual=False), "segmenter_final.mlir")
    compile_model(segmenter(long_residual=True), "segmenter_worse_final.mlir")
    compile_model(segmenter(long_residual=False), "segmenter_no_groups_final.mlir", "--disable_layer_group")
