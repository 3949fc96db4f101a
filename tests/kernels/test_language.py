"""The kernel language against PyTorch. tests/kernels/test_triton.py reruns these in Triton's interpreter."""

import pytest
import torch

from vggs.utils.kernels.language import (
    LANES,
    absolute,
    add_sixteen_sums,
    add_sum,
    any_lane,
    clamp,
    exp,
    floor,
    lanes,
    load,
    load_quad,
    log2,
    sqrt,
    store,
    sum_lanes,
    to_float,
    to_int,
    unrolled,
    where,
    zeros,
)
from vggs.utils.kernels.launch import kernel

WEIGHTS = (0.25, -0.5, 2.0)
NEGATE = False


@kernel(sums=("total",))
def arithmetic(program, values, picks, results, integers, total, count, gain):
    index = program * LANES + lanes(LANES)
    inside = index < count
    value = load(values, index, inside)
    picked = load(values, load(picks, index, inside), inside)
    result = exp(value) + sqrt(absolute(picked)) * gain - floor(value) / 3 + log2(1 + value * value)
    for tap in unrolled(3):
        result += WEIGHTS[tap] * load(values, index + tap - 1, (index + tap > 0) & (index + tap <= count))
    if NEGATE:
        result = -result
    store(results, index, where(~(value > 1.0), clamp(result, -4.0, 4.0), to_float(index % 7)), inside)
    store(integers, count - 1 - index, index // 3 + to_int(absolute(value) * 5), inside)
    add_sum(total, 0, value)


@pytest.mark.parametrize("negate", [False, True])
def test_arithmetic_memory_and_constants(device, negate):
    torch.manual_seed(0)
    count = 203
    values, picks = torch.randn(count, device=device), torch.randperm(count, device=device).to(torch.uint8)
    results, total = torch.full((count + 1,), 9.0, device=device), torch.ones(1, device=device)
    integers = torch.zeros(count, dtype=torch.int16, device=device)
    arithmetic.over(count, values, picks, results, integers, total, count, 0.5, NEGATE=negate)

    index, padded = torch.arange(count, device=device), torch.nn.functional.pad(values, (1, 1))
    expected = values.exp() + values[picks.long()].abs().sqrt() / 2 - values.floor() / 3
    expected += (1 + values**2).log2() + sum(w * padded[k : k + count] for k, w in enumerate(WEIGHTS))
    expected = torch.where(values > 1, index % 7, (-expected if negate else expected).clamp(-4, 4))
    torch.testing.assert_close(results[:-1], expected)
    assert results[-1] == 9
    assert torch.equal(integers.flip(0).long(), index // 3 + (values.abs() * 5).long())
    torch.testing.assert_close(total[0], values.sum() + 1)


@kernel(warps=1, sums=("sums",))
def reductions(program, values, sums, halvings):
    v = load(values, program * 64 + lanes(64))
    a, b, c, d = load_quad(values, 4)
    first = (v, v * a, v * b, v * c, v * d, v + 1, v + 2, v + 3)
    add_sixteen_sums(
        sums,
        16,
        (first[0], first[1], first[2], first[3], first[4], first[5], first[6], first[7],
         v + 4, v + 5, v + 6, v + 7, v + 8, v + 9, v * v, zeros(64)),
    )  # fmt: skip
    steps = zeros(64)
    while any_lane(v > 0.1):
        steps += to_float(v > 0.1)
        v = v * 0.5
    store(halvings, program, sum_lanes(steps))


def test_reductions(device):
    torch.manual_seed(0)
    v, sums, halvings = torch.rand(5, 64, device=device), *torch.zeros(2, 32, device=device)
    reductions.launch(5, v, sums, halvings)
    terms = [v, *(v * factor for factor in v[0, 4:8]), *(v + shift for shift in range(1, 10)), v * v, v * 0]
    torch.testing.assert_close(sums[16:], torch.stack(terms).sum((1, 2)))
    assert not sums[:16].any()
    assert torch.equal(halvings[:5], (v / 0.1).log2().ceil().clamp(min=0).sum(1))


def test_strided_tensors_are_refused():
    with pytest.raises(ValueError, match="contiguous"):
        reductions.launch(1, torch.zeros(64, 2)[:, 0], torch.zeros(32), torch.zeros(1))
