"""Stock runtimes, handed the whole PyTorch model, each with its own recommended settings.

A peer takes a mask and transmitters and returns dB, as the engine does. It is made for one batch
size, with static shapes, which is how each of them is fastest.
"""

import copy
import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import torch
from onnxruntime import quantization

from radioar import layouts
from radioar.model.network import RadioAR
from radioar.units import Floats, Mask

Sites = Sequence[tuple[int, int]]
Predict = Callable[[Mask, Sites], Floats]
Forward = Callable[[Floats], Floats]  # any whole number of batches of conditions -> levels

# OpenVINO and NNCF report their use over the network unless they find themselves in CI.
os.environ.update(CI="true", NNCF_CI="1")


def _in_batches(forward: Forward, batch: int) -> Forward:
    return lambda x: np.concatenate([forward(x[i : i + batch]) for i in range(0, len(x), batch)])


class Peers:
    def __init__(self, model: RadioAR, threads: int) -> None:
        self._model, self._threads, self._size = model, threads, model.config.image_size
        self._folder = tempfile.TemporaryDirectory()
        self._onnx, self._openvino = cache(self._export), cache(self._convert)
        torch.set_num_threads(threads)

    def makers(self, device: str, *, lossy: bool = True) -> dict[str, Callable[[int], Predict]]:
        """For each peer, what makes it for a batch size. Without `lossy`, only those in FP32."""
        table: dict[str, Callable[[int], Forward]] = {
            "PyTorch eager FP32": partial(self._torch, device, False, False),
            "torch.compile FP32": partial(self._torch, device, False, True),
            "ONNX Runtime FP32": partial(self._onnxruntime, device, False),
        }
        if device == "cuda":
            table["PyTorch eager FP16"] = partial(self._torch, device, True, False)
            table["torch.compile FP16"] = partial(self._torch, device, True, True)
        else:
            table["ONNX Runtime INT8"] = partial(self._onnxruntime, device, True)
            table["OpenVINO FP32"] = partial(self._run_openvino, "f32", False)
            table["OpenVINO default"] = partial(self._run_openvino, None, False)
            table["OpenVINO NNCF INT8"] = partial(self._run_openvino, None, True)
        return {n: partial(self._wrap, make) for n, make in table.items() if lossy or "FP32" in n}

    def _wrap(self, make: Callable[[int], Forward], batch: int) -> Predict:
        forward = make(batch)

        def predict(buildings: Mask, sites: Sites) -> Floats:
            conditions = np.stack([layouts.to_condition(buildings, tx) for tx in sites])
            return self._model.config.units.to_db(forward(conditions)[:, 0])

        return predict

    def _samples(self, batch: int) -> list[Floats]:
        """The first 16 of the scenes that our own export calibrates on."""
        conditions = np.stack([layouts.to_condition(*s) for s in layouts.scenes(16, 1, self._size)])
        return np.split(conditions, len(conditions) // batch)

    def _torch(self, device: str, half: bool, compiled: bool, batch: int) -> Forward:
        from radioar.model.components import to_half

        model: Any = to_half(self._model) if half else self._model
        model = copy.deepcopy(model).cuda() if device == "cuda" else model
        if compiled:
            options = {"freezing": True, "triton.cudagraphs": device == "cuda"}
            model = torch.compile(model, dynamic=False, options=options)  # type: ignore[arg-type]

        @torch.no_grad()
        def forward(conditions: Floats) -> Floats:
            return model(torch.from_numpy(conditions).to(device)).cpu().numpy()

        return _in_batches(forward, batch)

    def _export(self, batch: int) -> Path:
        path, sample = Path(self._folder.name, f"{batch}.onnx"), self._samples(batch)[0]
        with torch.no_grad():
            arguments = (torch.from_numpy(sample),)
            torch.onnx.export(self._model, arguments, path, input_names=["x"], verbose=False)
        return path

    def _onnxruntime(self, device: str, int8: bool, batch: int) -> Forward:
        if device == "cuda" and "CUDAExecutionProvider" not in ort.get_available_providers():
            raise RuntimeError("it has no CUDA provider")
        path = self._onnx(batch)
        if int8:
            feeds = iter([{"x": sample} for sample in self._samples(batch)])
            reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
            source, path = path, path.with_suffix(".int8.onnx")
            # By default it quantises the geometry's coordinates too, and the maps are wrong.
            kinds = ["Conv", "Relu"]
            quantization.quantize_static(
                source, path, reader, per_channel=True, op_types_to_quantize=kinds
            )
        options = ort.SessionOptions()
        options.intra_op_num_threads = self._threads
        session = ort.InferenceSession(path, options, [f"{device.upper()}ExecutionProvider"])
        if device == "cuda" and "CUDAExecutionProvider" not in session.get_providers():
            raise RuntimeError("its CUDA provider did not start")
        return _in_batches(lambda x: session.run(None, {"x": x})[0], batch)

    def _convert(self, int8: bool, batch: int) -> Any:
        import openvino

        model = openvino.Core().read_model(self._onnx(batch))
        if not int8:
            return model
        import nncf
        from nncf.quantization.range_estimator import RangeEstimatorParametersSet

        nncf.set_log_level(logging.ERROR)
        # Its defaults fail on this model: they quantise the geometry, clip the activations too
        # hard, and crash in bias correction.
        advanced = nncf.AdvancedQuantizationParameters(
            disable_bias_correction=True,
            activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
        )
        others = {op.get_type_name() for op in model.get_ops()} - {"Convolution", "Relu"}
        return nncf.quantize(
            model,
            nncf.Dataset(samples := self._samples(batch)),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(samples),
            ignored_scope=nncf.IgnoredScope(types=sorted(others), validate=False),
            advanced_parameters=advanced,
        )

    def _run_openvino(self, precision: str | None, int8: bool, batch: int) -> Forward:
        """Its default precision is bfloat16, on CPUs that have it."""
        import openvino

        settings: dict[str, Any] = {"INFERENCE_NUM_THREADS": self._threads}
        settings |= {"INFERENCE_PRECISION_HINT": precision} if precision else {}

        @cache
        def queue(hint: str) -> Any:
            model, hinted = self._openvino(int8, batch), settings | {"PERFORMANCE_HINT": hint}
            compiled = openvino.Core().compile_model(model, "CPU", hinted)
            return compiled if hint == "LATENCY" else openvino.AsyncInferQueue(compiled)

        def forward(conditions: Floats) -> Floats:
            if len(conditions) == batch:
                return queue("LATENCY")(conditions)[0]
            requests, levels = queue("THROUGHPUT"), np.empty_like(conditions[:, :1])
            requests.set_callback(lambda done, out: np.copyto(out, done.get_output_tensor().data))
            for i in range(0, len(conditions), batch):
                requests.start_async(conditions[i : i + batch], levels[i : i + batch])
            requests.wait_all()
            return levels

        return forward
