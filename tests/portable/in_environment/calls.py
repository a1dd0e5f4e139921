"""Calls of 2.8.3's portable binding, up to each launch: `calls.py [NAME...]`, or else all."""

import itertools
import random
import re
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pretend
import torch
from pretend import current, last_launch, on

binding = __import__("flash_attn_2_cuda")  # after `pretend`
MASKS = [False, -1, -1, 0.0]


def tensor(*sizes):
    return torch.ones(*sizes, dtype=torch.float16)


def forward_arguments(q=None, k=None, out=None, dropout=0.0, generator=None):
    q = tensor(2, 8, 4, 64) if q is None else q
    k = q if k is None else k
    return [q, k, k, out, None, dropout, 1.0, *MASKS, False, generator]


def forward(*arguments, **options):
    return binding.fwd(*forward_arguments(*arguments, **options))


def backward_arguments(dropout=0.0):
    q, k, state = tensor(2, 8, 4, 64), tensor(2, 8, 2, 64), torch.tensor([1, 2])
    inputs = [q, q, k, k, q, torch.ones(2, 4, 8)]
    return [*inputs, *[None] * 4, dropout, 1.0, *MASKS, False, None, state]


def cache_arguments(q, k):
    used = torch.ones(len(q), dtype=torch.int32)
    return [q, k, k, None, None, used, *[None] * 7, 1.0, *MASKS, True, 0]


def raises(kind, words, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind as error:
        assert re.search(words, str(error)), error
    else:
        raise AssertionError(f"no error with {words}")


def layout(each):
    return each.shape, each.stride(), each.dtype


def check_results_and_pointers():
    q, out = tensor(2, 8, 4, 64), tensor(2, 8, 4, 64)
    results = forward(q, out=out)
    assert results[0] is out and type(results) is list
    assert [tuple(each.shape) for each in results[1:]] == [(2, 4, 8), (0,), (2,)]
    assert [each.dtype for each in results[1:]] == [torch.float32, torch.float16, torch.int64]
    assert {each.data_ptr() for each in (q, out, results[1], results[3])} < set(last_launch()[1])
    out, lse, *_ = forward(q, tensor(2, 0, 4, 64))  # with no keys, PyTorch fills them
    assert not out.any() and lse.isinf().all()


def check_grouped_heads_are_summed():
    arguments = backward_arguments()
    pretend.filling = 1.5  # what the kernels would have written
    _, dk, dv, _ = binding.bwd(*arguments)
    pretend.filling = None
    assert dk.shape == (2, 8, 2, 64) and (dk == 3).all() and (dv == 3).all()
    arguments[7] = tensor(2, 8, 2, 64).requires_grad_()
    raises(RuntimeError, "don't support automatic differentiation", binding.bwd, *arguments)


def random_view(rng, sizes):
    """Any permutation, slice or broadcast that keeps the last dim contiguous."""
    order = [*rng.sample(range(3), 3), 3] if rng.random() < 0.5 else range(4)
    stored = [rng.choice([size, size, size + 1, 1]) for size in sizes[:3]] + [rng.choice([64, 72])]
    view = tensor(*(stored[dim] for dim in order)).permute(*map(list(order).index, range(4)))
    return view[tuple(map(slice, sizes))].expand(sizes)


def check_layouts_are_pytorchs():
    rng = random.Random(0)
    for _ in range(2000):
        batch, rows, heads_k, group = (rng.choice([1, 1, 2, 3]) for _ in range(4))
        q = random_view(rng, (batch, rows, heads_k * group, 64))
        is_swapped = rows == 1 and group > 1
        given = q.reshape(batch, heads_k, group, 64).transpose(1, 2) if is_swapped else q
        expected = written = torch.empty_like(given)
        if is_swapped:
            expected = written.transpose(1, 2).reshape(q.shape)
        out = forward(q, tensor(batch, 8, heads_k, 64))[0]
        assert layout(out) == layout(expected), layout(q)
        words = last_launch()[1]
        assert (words[3], words[6], words[9]) == given.stride()[:3], layout(q)
        if given.data_ptr() == q.data_ptr():
            assert words[0] == q.data_ptr()


def check_a_padded_head_dim_is_cut_again():
    q, k = tensor(1, 2, 4, 59), tensor(1, 256, 4, 59)
    out, _ = binding.fwd_kvcache(*cache_arguments(q, k))
    assert (out.shape, out.stride(2)) == (q.shape, 64)


def check_each_thread_has_its_own_gpu_and_stream():
    def work(number):
        gpu, current.gpu, current.stream = number % 2, number // 2 % 2, 0x100 * (number + 1)
        q = on(gpu, tensor(1, 8, 4, 64))
        for _ in range(100):
            assert {each.get_device() for each in forward(q)} == {gpu}
            raises(RuntimeError, "same dtype", forward, q, q.float())
            assert current.gpu == number // 2 % 2
        return q, gpu

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(8) as pool:
        for q, gpu in list(pool.map(work, range(8))):
            forward(q)
            assert last_launch()[0] == current.stream + gpu


def check_dropout_reserves_its_numbers():
    def state_of(generator=None):
        forward(dropout=0.5, generator=generator)
        words = last_launch()[1]
        start = next(at for at, word in enumerate(words) if word in seeds)
        return (*words[start + 1 : start + 3], words[start + 3] & 0xFF)

    seeds, own = {pretend.SEED, pretend.GRAPH_STATE[0].data_ptr()}, torch.Generator()
    first, second = state_of(), state_of()
    assert (second[0] - first[0], *second[1:]) == (2 * 4 * 32, 0, 0)
    assert state_of(own) == (0, 0, 0)
    pretend.is_capturing.value = True
    if pretend.HAS_PHILOX_STATE:
        is_by_python = pretend.IS_FUTURE or pretend.IS_WINDOWS
        assert state_of(own) == (pretend.GRAPH_STATE[1].data_ptr() if is_by_python else 256, 7, 1)
    else:
        raises(RuntimeError, "dropout in a CUDA graph needs PyTorch 2.14", state_of, own)
    pretend.is_capturing.value = False
    own.device = torch.device("cpu")
    raises(RuntimeError, "found 'cpu'", state_of, own)


def check_what_would_crash_is_an_exception():
    q, arguments = tensor(2, 8, 4, 64), backward_arguments(0.5)
    raises(RuntimeError, "number of heads", forward, q, q[:, :, :0])
    raises(IndexError, "too few dimensions", forward, q[0])
    raises(RuntimeError, "must be on CUDA", forward, on(-1, q.clone()))
    raises(RuntimeError, "same CUDA device", forward, q, on(1, q.clone()))
    raises(RuntimeError, "no data of its own", forward, q.to("meta"))
    raises(RuntimeError, "needs the rng_state", binding.bwd, *arguments[:-1], None)
    raises(RuntimeError, "same CUDA device", binding.bwd, *arguments[:-1], on(-1, arguments[-1]))
    raises(RuntimeError, r"k must have shape \(batch_size", forward, q, q[:1])
    raises(TypeError, "it takes 13, not 1", binding.fwd, q)
    raises(TypeError, "argument 1 must be a tensor", forward, [1], q)
    raises(TypeError, "argument 6 must be a number", forward, dropout="a")
    raises(TypeError, "argument 13 must be a generator", forward, generator=q)


def check_what_would_fault_on_the_gpu_is_an_exception():
    q, arguments = tensor(2, 8, 4, 64), backward_arguments(0.5)
    for misaligned in (tensor(2, 8, 4, 72)[..., 1:65], tensor(2, 8, 4, 65)[..., :64]):
        raises(RuntimeError, "multiple of 16 bytes", forward, q, misaligned)
    forward(tensor(1, 1, 1, 65)[..., :64])  # whose strides are never used
    for short in (torch.ones(0), torch.ones(63)):
        raises(RuntimeError, "softmax_lse", binding.bwd, *arguments[:5], short, *arguments[6:])
    raises(RuntimeError, "needs the rng_state", binding.bwd, *arguments[:-1], arguments[-1][:1])
    raises(
        RuntimeError,
        "q's batch size",
        binding.fwd_kvcache,
        *cache_arguments(q, tensor(1, 256, 4, 64)),
    )
    paged = cache_arguments(q, tensor(2, 0, 4, 64))
    paged[10] = torch.zeros(2, 1, dtype=torch.int32)
    raises(RuntimeError, "block size must be positive", binding.fwd_kvcache, *paged)


def check_a_peers_memory_is_accepted():
    pretend.has_peer_access.value = True
    forward(k=(k := on(1, tensor(2, 8, 4, 64))))
    pretend.has_peer_access.value = False
    assert k.data_ptr() in last_launch()[1]


def check_any_one_wrong_argument_is_survived():
    q, ends = tensor(2, 8, 4, 64), torch.tensor([0, 8], dtype=torch.int32)
    wrong = [None, "a", -1, 0, 2**31 - 1, 2**70, 0.5, float("nan"), [], object(), tensor(())]
    wrong += [q[:0], q[:, :0], q[:, :, :0], q[..., :0], q[0], q[None], q.int(), q.to_sparse()]
    wrong += [tensor(*[1] * 9), ends, ends[:0]]
    varlen = [
        *[q[0]] * 3,
        None,
        ends,
        ends,
        *[None] * 4,
        8,
        8,
        0.0,
        1.0,
        False,
        *MASKS,
        False,
        None,
    ]
    for function, right in (
        (binding.fwd, forward_arguments()),
        (binding.varlen_fwd, varlen),
        (binding.bwd, backward_arguments()),
        (binding.fwd_kvcache, cache_arguments(q, tensor(2, 256, 4, 64))),
    ):
        function(*right)
        refused = 0
        for at, value in itertools.product(range(len(right)), wrong):
            try:
                function(*right[:at], value, *right[at + 1 :])
            except (RuntimeError, TypeError, IndexError, ValueError):
                refused += 1
        assert refused > len(right) * len(wrong) / 2


def check_no_override_is_asked():
    class Spy(torch.Tensor):
        asked = 0

        @classmethod
        def __torch_function__(cls, *arguments, **options):
            cls.asked += 1
            return super().__torch_function__(*arguments, **options)

    q = tensor(2, 1, 4, 64).as_subclass(Spy)
    assert type(forward(q, tensor(2, 8, 1, 64))[0]) is torch.Tensor
    raises(IndexError, "too few", forward, q, tensor(1))
    assert not Spy.asked and type(q + 1) is Spy


def check_nothing_is_leaked():
    q, k = tensor(2, 1, 4, 64), tensor(2, 8, 1, 64)
    for _ in range(2):  # the first round fills Python's caches
        counts = [sys.getrefcount(each) for each in (q, k, torch.float16)], sys.getallocatedblocks()
        for _ in range(1000):
            results = list(map(weakref.ref, forward(q, k)))
            forward(q, k, dropout=0.0 if pretend.IS_FUTURE or pretend.IS_WINDOWS else 0.5)
            raises(RuntimeError, "must have shape", forward, q, k[:1])
            raises(TypeError, "must be a number", forward, q, k, dropout=q)
    assert [sys.getrefcount(each) for each in (q, k, torch.float16)] == counts[0]
    assert sys.getallocatedblocks() < counts[1] + 500 and not any(each() for each in results)


if __name__ == "__main__":
    for name in sys.argv[1:] or [name for name in list(globals()) if name.startswith("check_")]:
        globals()[name]()
        print("passed", name, file=sys.stderr)
