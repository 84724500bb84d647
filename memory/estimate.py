"""The memory and the disk that Remory takes, to train a network and to write a memory with one."""

from memory.shape import Shape
from shared.hardware import Hardware
from shared.sizing import activations
from shared.sizing.activations import BF16, FP32
from shared.sizing.dimensions import Dimensions
from shared.sizing.estimate import GIB, Demand, Disk, MemoryKind, Parts, applicable, fullest
from shared.sizing.sampling import cache_bytes, weight_bytes
from shared.sizing.training import CPU_PROCESS, CUDA_RUNTIME, GPU_PROCESS, run_folder

_LOSS = 0.7e9  # memory/loss.py holds 40M logits twice in the pass's precision, and three times in fp32


def reading(model: Dimensions, shape: Shape, window: int, tokens_per_pass: int, size: int) -> Parts:
    """The bytes held while the actor reads a full window, in chunks and with no gradient. A number takes `size`."""
    tapped = min(window, tokens_per_pass) * len(shape.taps) * model.hidden_size * size
    return {
        "features": window * model.hidden_size * size * (len(shape.taps) + 2),  # and the embedded history, padded
        "the layer at work": activations.reading(model, window, tokens_per_pass, size) + tapped,
        "cache": cache_bytes(model, window, size) if window > tokens_per_pass else 0,
    }


def compressing(model: Dimensions, shape: Shape, rows: int, size: int) -> Parts:
    """The bytes held while the network works on so many rows of features."""
    features = 2 * len(shape.taps) * model.hidden_size * size  # as read, and padded into blocks
    source = model.hidden_size * (3 * FP32 + size)  # projected and normed, and joined to the slots in each layer
    return {"features": rows * features, "the network at work": rows * source}


def writing(model: Dimensions, shape: Shape, window: int, tokens_per_pass: int, gpus: int) -> Demand:
    """What writing a memory takes.

    The actor's layers are spread over so many GPUs, if any. The first of them holds the network and the features.
    """
    size = BF16 if gpus else FP32
    state = {"the actor": weight_bytes(model, size) / (gpus or 1), "the network": FP32 * shape.parameters}
    read = dict(reading(model, shape, window, tokens_per_pass, size))
    read["cache"] /= gpus or 1
    work = fullest(read, compressing(model, shape, window, size))
    less_work = "a smaller compaction.memory.tokens_per_pass", "a smaller agent.context_window"
    memory = MemoryKind.GPU if gpus else MemoryKind.HOST
    return Demand("writing a memory", memory, state, work, ("more GPUs for the encoder",), less_work, gpus)


def training(
    model: Dimensions, shape: Shape, hardware: Hardware, window: int, response: int, size: int, cache_gb: float
) -> tuple[Demand, ...]:
    """What training takes, on each GPU and on the host. `response` bounds the tokens of a summary or a response."""
    devices = hardware.devices
    here = hardware.devices_per_node
    state = {
        "the actor": size * (model.outer_parameters + (model.parameters - model.outer_parameters) / devices),
        "the network with its optimizer": 4 * FP32 * shape.parameters / devices,
    }
    # A pass holds one long history, whose student is short, or several short examples, whose students are as long.
    compacted = min(window, shape.budget + 3 * response)  # the slots, the prompt, a summary and a response
    packed = hardware.tokens_per_pass
    reading_history = reading(model, shape, window, hardware.tokens_per_pass, size)
    one_long = {**compressing(model, shape, window, size), **_student(model, hardware, compacted, size)}
    several_short = {**compressing(model, shape, packed, size), **_student(model, hardware, packed, size)}
    work = dict(fullest(reading_history, one_long, several_short))
    if devices > 1:  # the layer at work, and the next
        work["gathered weights"] = 2 * size * model.layer_parameters
    less_work = applicable(
        {
            "hardware.gradient_checkpointing=true": not hardware.gradient_checkpointing,
            "a smaller hardware.tokens_per_pass": True,
            "a smaller agent.context_window": True,
        }
    )
    if hardware.device == "cpu":
        work["runtime"] = CPU_PROCESS
        state = {name: here * each for name, each in state.items()}
        work = {name: here * each for name, each in work.items()}
        return (Demand("training", MemoryKind.HOST, state, work, ("a smaller model",), less_work),)
    work["runtime"] = CUDA_RUNTIME
    loading = {"one whole actor": size * model.parameters}  # the ranks take turns
    waiting = {"cached features": here * cache_gb * 1e9, "runtime": here * GPU_PROCESS + 2 * GIB}
    return (
        Demand("training", MemoryKind.GPU, state, work, ("more GPUs",), less_work, devices),
        Demand("training", MemoryKind.HOST, loading, waiting, ("a smaller model",), ("a smaller cache_gb",)),
    )


def disk(shape: Shape, phases: int, keep_checkpoints: bool) -> Disk:
    """What the run folder takes. A checkpoint holds the network and the optimizer's two moments."""
    network = FP32 * shape.parameters
    return run_folder(3 * network, network, keep_checkpoints, linked=True, phases=phases)


def _student(model: Dimensions, hardware: Hardware, tokens: int, size: int) -> Parts:
    """The actor's pass over the compacted context, which has a gradient."""
    layers = activations.with_gradient(model, tokens, size, hardware.gradient_checkpointing)
    return {**layers, "logits": min(_LOSS, tokens * model.vocab_size * 5 * FP32)}
