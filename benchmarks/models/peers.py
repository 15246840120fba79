"""Measures one peer on one model, in a process of its own. entrants.py starts it.

    peers.py PEER MODEL INPUTS.npz OUTPUTS.npz THREADS

The arrays hold samples along their first axis. It prints its figures as a line of JSON. Then each line that
it reads is a number of seconds to run for, and it answers with the microseconds of the fastest run.
"""

import importlib
import importlib.metadata
import json
import os
import resource
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Sequence[NDArray[Any]]
Shapes = Sequence[tuple[int, ...]]


@dataclass(frozen=True)
class Loaded:
    bind: Callable[[Arrays], Callable[[], Any]]
    """Takes the inputs, and gives the function that is timed."""
    outputs: Callable[[Any], Arrays]
    """From what that function returned."""


@dataclass(frozen=True)
class Peer:
    title: str
    package: str
    modules: tuple[str, ...]
    """Imported before the clock starts, and handed to `load`."""
    load: Callable[..., Loaded]
    form: str = "tflite"
    """The file that it reads: the model itself, or one of convert.py's conversions."""
    waits: bool = False
    """Whether it waits for a device, which takes no processor time."""


def litert(kernels: str) -> Callable[..., Loaded]:
    def load(model: Path, shapes: Shapes, threads: int, module: Any) -> Loaded:
        resolver = getattr(module.OpResolverType, kernels)
        runner = module.Interpreter(str(model), experimental_op_resolver_type=resolver, num_threads=threads)
        runner.allocate_tensors()

        def bind(inputs: Arrays) -> Any:
            for detail, value in zip(runner.get_input_details(), inputs, strict=True):
                runner.set_tensor(detail["index"], value)
            return runner.invoke

        return Loaded(bind, lambda _: [runner.get_tensor(d["index"]) for d in runner.get_output_details()])

    return load


def litert_gpu(model: Path, shapes: Shapes, threads: int, compiled: Any, choices: Any) -> Loaded:
    """A run copies its inputs to the GPU and its outputs back, as tosac's does."""
    kinds = choices.HardwareAccelerator
    options = choices.Options(kinds.GPU | kinds.CPU, gpu_options=choices.GpuOptions(enforce_f32=True))
    runner = compiled.CompiledModel.from_file(str(model), options=options)
    sources, sinks = runner.create_input_buffers(0), runner.create_output_buffers(0)
    details = [sink.get_tensor_details() for sink in sinks]
    forms = [(int(np.prod(detail["shape"])), np.dtype(detail["dtype"]).type) for detail in details]

    def run(inputs: Arrays) -> Arrays:
        for source, value in zip(sources, inputs, strict=True):
            source.write(value)
        runner.run_by_index(0, sources, sinks)
        return [sink.read(*form) for sink, form in zip(sinks, forms, strict=True)]

    return Loaded(lambda inputs: partial(run, inputs), lambda results: results)


def openvino(model: Path, shapes: Shapes, threads: int, ov: Any) -> Loaded:
    core = ov.Core()
    graph = core.read_model(model)
    graph.reshape(dict(enumerate(map(list, shapes))))
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = core.compile_model(graph, "CPU", settings).create_infer_request()

    def bind(inputs: Arrays) -> Any:
        for position, value in enumerate(inputs):
            request.set_input_tensor(position, ov.Tensor(value))
        # The base class's method leaves out the Python wrapper's own copies.
        return partial(ov._pyopenvino.InferRequest.infer, request, {}, True, False)

    return Loaded(bind, lambda _: [output.data for output in request.output_tensors])


def onnxruntime(model: Path, shapes: Shapes, threads: int, ort: Any) -> Loaded:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = ort.InferenceSession(str(model), options, ["CPUExecutionProvider"])
    binding = session.io_binding()

    def bind(inputs: Arrays) -> Any:
        for port, value in zip(session.get_inputs(), inputs, strict=True):
            binding.bind_cpu_input(port.name, value)
        for port in session.get_outputs():
            binding.bind_output(port.name)
        return partial(session.run_with_iobinding, binding)

    return Loaded(bind, lambda _: binding.copy_outputs_to_cpu())


def tract(model: Path, shapes: Shapes, threads: int, module: Any) -> Loaded:
    if threads > 1:
        raise NotImplementedError("its Python package runs on one thread")
    runnable = module.onnx().load(str(model)).into_model().into_runnable()
    return Loaded(lambda inputs: partial(runnable.run, list(inputs)), lambda got: [v.to_numpy() for v in got])


def iree(model: Path, shapes: Shapes, threads: int, compiler: Any, runtime: Any) -> Loaded:
    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3"]
    binary = compiler.compile_file(
        str(model), input_type="tosa", target_backends=["llvm-cpu"], extra_args=flags
    )
    runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    config = runtime.Config("local-sync" if threads == 1 else "local-task")
    module = runtime.VmModule.copy_buffer(config.vm_instance, binary)
    name = next(name for name in module.function_names if not name.startswith("_"))
    function = runtime.load_vm_module(module, config)[name]

    def bind(inputs: Arrays) -> Any:
        # Its integers have no sign.
        signless = [value.view(np.int8) if value.dtype == np.uint8 else value for value in inputs]
        return partial(function, *(runtime.asdevicearray(config.device, value) for value in signless))

    return Loaded(bind, lambda results: [value.to_host() for value in several(results)])


def tvm(model: Path, shapes: Shapes, threads: int, core: Any, frontend: Any, schema: Any) -> Loaded:
    os.environ["TVM_NUM_THREADS"] = str(threads)
    graph = frontend.from_tflite(schema.Model.GetRootAsModel(model.read_bytes(), 0))
    target = core.target.Target({"kind": "llvm", "mcpu": core.target.codegen.llvm_get_system_cpu()})
    with target:
        graph = core.relax.get_pipeline("zero")(graph)
    function = core.relax.VirtualMachine(core.compile(graph, target), core.cpu())["main"]
    return Loaded(
        lambda inputs: partial(function, *map(core.runtime.tensor, inputs)),
        lambda results: [value.numpy() for value in several(results)],
    )


def several(results: Any) -> list[Any]:
    return [results] if hasattr(results, "shape") else list(results)


LITERT = ("ai_edge_litert.interpreter",)
LITERT_GPU = ("ai_edge_litert.compiled_model", "ai_edge_litert.options")
ON_CPU = {
    "reference": Peer("LiteRT reference", "ai-edge-litert", LITERT, litert("BUILTIN_REF")),
    "xnnpack": Peer("XNNPACK", "ai-edge-litert", LITERT, litert("AUTO")),
    "openvino": Peer("OpenVINO", "openvino", ("openvino",), openvino),
    "onnxruntime": Peer("ONNX Runtime", "onnxruntime", ("onnxruntime",), onnxruntime, "onnx"),
    "iree": Peer("IREE", "iree-base-compiler", ("iree.compiler", "iree.runtime"), iree, "mlirbc"),
    "tvm": Peer("TVM", "apache-tvm", ("tvm", "tvm.relax.frontend.tflite", "tflite"), tvm),
    "tract": Peer("tract", "tract", ("tract",), tract, "onnx"),
}
PEERS = {**ON_CPU, "litert-gpu": Peer("LiteRT", "ai-edge-litert", LITERT_GPU, litert_gpu, waits=True)}


def megabytes(process: int, field: str) -> float:
    """A memory figure of a Linux process, or 0 once it has ended."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(field)), 0)


def processor_s(*whose: int) -> float:
    return sum(usage.ru_utime + usage.ru_stime for usage in map(resource.getrusage, whose))


def fastest_us(run: Callable[[], Any], seconds: float, waits: bool = False) -> float:
    """A peer that works on the calling thread alone is not charged for time that others had the core."""
    walls: list[float] = []
    owns: list[float] = []
    process, thread, end = time.process_time(), time.thread_time(), time.perf_counter() + seconds
    while time.perf_counter() < end or len(walls) < 2:
        own, start = time.thread_time(), time.perf_counter()
        run()
        walls.append(time.perf_counter() - start)
        owns.append(time.thread_time() - own)
    alone = time.thread_time() - thread > 0.99 * (time.process_time() - process)
    return min(walls + owns if alone and not waits else walls) * 1e6


def run_all(loaded: Loaded, stacks: Arrays, outputs_file: str | Path) -> Callable[[], Any]:
    """Saves the outputs of every sample, and returns the function that runs the last."""
    results = []
    for inputs in zip(*stacks, strict=True):
        run = loaded.bind(inputs)
        results.append([np.array(output) for output in loaded.outputs(run())])
    np.savez(outputs_file, *map(np.stack, zip(*results, strict=True)))
    return run


def main(name: str, model: str, inputs_file: str, outputs_file: str, threads: str) -> None:
    # Whatever a peer prints goes to stderr.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    # A benchmark reports to nobody.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    peer, stacks = PEERS[name], list(np.load(inputs_file).values())
    python_mb = megabytes(os.getpid(), "VmRSS")
    modules = [importlib.import_module(module) for module in peer.modules]

    everyone = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    start = processor_s(*everyone)
    loaded = peer.load(Path(model), [stack.shape[1:] for stack in stacks], int(threads), *modules)
    compile_s = processor_s(*everyone) - start
    run = run_all(loaded, stacks, outputs_file)
    result = {
        "compile_s": compile_s,
        "peak_mb": megabytes(os.getpid(), "VmHWM") - python_mb,
        "version": importlib.metadata.version(peer.package),
    }
    print(json.dumps(result), file=answers)
    for seconds in sys.stdin:
        print(fastest_us(run, float(seconds), peer.waits), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
