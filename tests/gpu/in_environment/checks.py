"""Checks of an installed flash_attn, each run in a process of its own: `checks.py NAME`."""

import hashlib
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
import torch
from flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache


def tensors(batch=2, rows=200, keys=200, heads=4, heads_k=4, width=64, **options):
    shapes = ((rows, heads), (keys, heads_k), (keys, heads_k))
    return [
        torch.randn(batch, *s, width, device="cuda", dtype=torch.float16, **options) for s in shapes
    ]


def assert_right(out, q, k, v, causal=False):
    k, v = (each.double().repeat_interleave(q.shape[2] // k.shape[2], 2) for each in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q.double(), k) * q.shape[-1] ** -0.5
    seen = torch.ones_like(scores[0, 0], dtype=torch.bool).tril(
        k.shape[1] - q.shape[1] if causal else 10**9
    )
    weights = scores.masked_fill(~seen, -1e300).softmax(-1) * seen
    error = (out - torch.einsum("bhqk,bkhd->bqhd", weights, v)).abs().max().item()
    assert error < 3e-3, error
    return error


def graph_capture():
    """With no warm-up: the piece is loaded while the capture is under way."""
    q, k, v = tensors()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = flash_attn_func(q, k, v, dropout_p=0.3)
    replays = []
    for seed in (1, None, 1):
        if seed:
            torch.manual_seed(seed)
        graph.replay()
        replays.append(out.clone())
    assert not torch.equal(replays[0], replays[1]) and torch.equal(replays[0], replays[2])
    torch.manual_seed(1)
    assert torch.equal(flash_attn_func(q, k, v, dropout_p=0.3), replays[0])


def an_error_of_pytorchs():
    """It is thrown in C++, and must cross a binding that may have another C++ library."""
    import flash_attn_2_cuda

    (q, k, v), generator = tensors(), torch.Generator("cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match="generator"):
        flash_attn_2_cuda.fwd(q, k, v, None, None, 0.3, 1, False, -1, -1, 0, False, generator)


def other_stream():
    """On the wrong stream, the kernel would run before its input is written."""
    q, k, v = tensors()
    flash_attn_func(q, k, v)
    late = torch.zeros_like(q)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        out = flash_attn_func(late.copy_(q), k, v)
    torch.cuda.synchronize()
    assert_right(out, q, k, v)


def compiled():
    inputs = tensors(requires_grad=True)

    def model(q, k, v):
        return flash_attn_func(q * 2, k, v, causal=True, deterministic=True)

    outs = [each(*inputs) for each in (torch.compile(model, fullgraph=True), model)]
    grads = [torch.autograd.grad(out, inputs, torch.ones_like(out)) for out in outs]
    torch.testing.assert_close((outs[0], *grads[0]), (outs[1], *grads[1]))


def dropout_masks():
    """Prints a hash of what two calls drop, and of what two more in a graph do."""
    q, k, v = tensors(keys=64)
    identity = torch.eye(64).to(v)[None, :, None].expand(2, 64, 4, 64).contiguous()

    def two_masks():
        return [flash_attn_func(q * 0, k, identity, dropout_p=0.3) != 0 for _ in range(2)]

    masks = two_masks()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        masks += two_masks()
    graph.replay()
    print(*(hashlib.sha256(mask.cpu().numpy().tobytes()).hexdigest() for mask in masks))


def threads():
    """Threads that all make their first call at once, two to each piece, on every GPU."""
    devices, widths = torch.cuda.device_count(), (32, 64, 96, 128, 192, 256) * 2
    together = threading.Barrier(len(widths) * devices)

    def work(number):
        torch.cuda.set_device(number % devices)
        with torch.cuda.stream(torch.cuda.Stream()):
            q, k, v = tensors(width=widths[number // devices])
            together.wait()
            outs = [flash_attn_func(q, k, v, causal=bool(call % 2)) for call in range(200)]
            assert_right(outs[-2], q, k, v)
            assert_right(outs[-1], q, k, v, causal=True)

    with ThreadPoolExecutor(together.parties) as pool:
        list(pool.map(work, range(together.parties)))


def dropout_beside_other_threads():
    """Each call reserves random numbers of its own, while PyTorch's kernels reserve theirs."""
    import flash_attn_2_cuda

    q, k, v = tensors(batch=1, rows=8, keys=8, heads=1, heads_k=1)
    generator, values = torch.cuda.default_generators[0], torch.empty(8, device="cuda")

    def attend():
        return flash_attn_2_cuda.fwd(q, k, v, None, None, 0.5, 1, False, -1, -1, 0, False, None)[3]

    def repeat(work):
        return [work() for _ in range(20000)]

    works = [attend, values.uniform_] * 2
    start = generator.get_offset()
    list(map(repeat, works))
    alone = generator.get_offset() - start
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(repeat, works))
    assert generator.get_offset() - start == 2 * alone
    assert len(torch.stack(results[0] + results[2])[:, 1].unique()) == 40000


def wrong_arguments():
    """Each of these ends the process, or CUDA's use in it, with the native binding."""
    import flash_attn_2_cuda as binding

    q, k, v = tensors()
    out, lse, _, state = binding.fwd(q, k, v, None, None, 0.5, 1, False, -1, -1, 0, False, None)

    def backward(state):
        binding.bwd(
            out, q, k, v, out, lse, *[None] * 4, 0.5, 1, False, -1, -1, 0, False, None, state
        )

    for attempt, message in (
        (lambda: backward(None), "needs the rng_state"),
        (lambda: backward(state.cpu()), "same CUDA device"),
        (lambda: flash_attn_func(q, k[:, :, :0], v[:, :, :0]), "number of heads"),
        (lambda: flash_attn_func(*(t[..., 1:65] for t in tensors(width=72))), "16 bytes"),
    ):
        with pytest.raises(RuntimeError, match=message):
            attempt()
    backward(state.cpu().pin_memory())  # which the GPU can read
    assert_right(flash_attn_func(q, k, v), q, k, v)


def while_another_thread_waits():
    """With on-demand kernels: a kernel that is ready keeps running while another is compiled."""
    ready, other = tensors(width=32), tensors(width=96)
    flash_attn_func(*ready)
    with ThreadPoolExecutor() as pool:
        waiting, calls_while_nvcc_ran = pool.submit(flash_attn_func, *other), 0
        while not waiting.done():
            assert_right(flash_attn_func(*ready), *ready)
            with suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                calls_while_nvcc_ran += any(each.name() == "nvcc" for each in children)
            time.sleep(0.1)
    assert_right(waiting.result(), *other)
    assert calls_while_nvcc_ran > 10


def added_by_the_fork():
    """The two functions that support/forks.py adds."""
    import flash_attn_2_cuda

    values = torch.zeros(128, device="cuda")
    flash_attn_2_cuda.fwd_sparse(values, 41)
    flash_attn_2_cuda.add_one(values)
    assert values.tolist() == [42] * 128


def llama():
    """A small random Llama trains and generates as it does with PyTorch's own attention."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    sizes = {"hidden_size": 512, "intermediate_size": 512, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    # Counting upwards, which it can learn. The second half of the rows is padded on the left.
    tokens = (torch.arange(96) + torch.arange(8)[:, None] * 7).cuda() % 61 + 3
    mask = torch.ones_like(tokens)
    mask[4:, :9] = 0
    labels = tokens.masked_fill(mask.roll(1, 1) * mask == 0, -100)

    def train_and_generate(attention):
        torch.manual_seed(0)
        config = LlamaConfig(vocab_size=64, **sizes, **heads)
        model = AutoModelForCausalLM.from_config(
            config, attn_implementation=attention, dtype=torch.bfloat16
        ).cuda()
        assert model.config._attn_implementation == attention
        optimiser, losses = torch.optim.AdamW(model.parameters(), 3e-4), []
        for step in range(30):
            rows = slice(8 if step % 2 else 4)  # with padding, and without
            loss = model(tokens[rows], attention_mask=mask[rows], labels=labels[rows]).loss
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.item())
        prompt = {"input_ids": tokens[:, :30], "attention_mask": mask[:, :30]}
        made = model.eval().generate(**prompt, max_new_tokens=40, do_sample=False, pad_token_id=0)
        return torch.tensor(losses), made

    (ours, made), (theirs, expected) = map(train_and_generate, ("flash_attention_2", "sdpa"))
    torch.testing.assert_close(ours, theirs, rtol=0.03, atol=0.01)
    assert torch.equal(made, expected) and torch.equal(made, tokens[:, :70])
    print(f"loss {ours[0]:.3f} to {ours[-1]:.3f}, at most {(ours - theirs).abs().max():.4f} off")
    print(f"child processes took {sum(os.times()[2:4]):.0f} core seconds")


def demo_forward():
    """Small batches with long keys are the calls that upstream would give to the split kernels."""
    errors = []
    for batch in (1, 3, 70):
        for rows, keys in ((1, 1), (1, 8191), (7, 3000), (129, 64), (512, 512)):
            for causal in (False, True):
                q, k, v = tensors(batch, rows, keys, heads_k=2)
                errors.append(
                    assert_right(flash_attn_func(q, k, v, causal=causal), q, k, v, causal)
                )
    q, k, v = tensors(1, 1, 5000, heads_k=1)
    ends = [torch.tensor([0, n], dtype=torch.int32, device="cuda") for n in (1, 5000)]
    errors.append(
        assert_right(flash_attn_varlen_func(q[0], k[0], v[0], *ends, 1, 5000)[None], q, k, v)
    )
    out = flash_attn_with_kvcache(q, k, v, cache_seqlens=4000)
    errors.append(assert_right(out, q, k[:, :4000], v[:, :4000]))
    print(f"largest error {max(errors):.1e} in {len(errors)} calls")


def demo_refusals():
    q, k, v = tensors(requires_grad=True)
    long = tensors(1, 1, 8192)
    slopes = torch.ones(4, device="cuda")
    for attempt, message in (
        (lambda: flash_attn_func(q, k, v, dropout_p=0.1), "fwd .* without dropout"),
        (lambda: flash_attn_func(q, k, v, alibi_slopes=slopes), "fwd .* without ALiBi"),
        (lambda: flash_attn_func(*long, alibi_slopes=slopes), "without ALiBi"),
        (lambda: flash_attn_func(q, k, v, softcap=5.0), "without softcap"),
        (
            lambda: flash_attn_func(q, k, v, causal=True, window_size=(9, 0)),
            "without local windows",
        ),
        (lambda: flash_attn_func(q, k, v).sum().backward(), "not installed.*bwd:64:fp16"),
        (lambda: flash_attn_func(*tensors(width=128)), "not installed.*fwd:128:fp16"),
        (lambda: flash_attn_func(*(t.bfloat16() for t in (q, k, v))), "fwd:64:bf16"),
        (
            lambda: flash_attn_with_kvcache(*long, long[0], long[0], cache_seqlens=9),
            "split:64:fp16",
        ),
    ):
        with pytest.raises(RuntimeError, match=message) as error:
            attempt()
    print(error.value)


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]]()
