"""Samples for the names that `op_db` lacks, or calls only in unusual ways. They replace its samples."""

from __future__ import annotations

import torch

from gradlint.operators.measure.calls import Call, call

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_DTYPES = (*_FLOATS, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def floats(*shape: int) -> torch.Tensor:
    """Values between 0 and 1, so that they also serve as probabilities and variances."""
    return torch.linspace(0.1, 0.9, torch.Size(shape).numel()).reshape(shape)


def indices(*shape: int, below: int = 2) -> torch.Tensor:
    return torch.arange(torch.Size(shape).numel()).reshape(shape) % below


def own_samples() -> dict[str, list[Call]]:
    """By name, without `Tensor.`, `torch.` or the underscore of an in-place variant."""
    groups = (
        _operators() | _methods() | _functions() | _algebra() | _factories() | _functional() | _spatial() | _losses()
    )
    return {name: calls for names, calls in groups.items() for name in names.split()}


def _operators() -> dict[str, list[Call]]:
    x, row, whole, mask = floats(3, 4), floats(4), indices(3, 4), indices(3, 4).bool()

    def special(names: str) -> str:
        return " ".join(f"__{side}{name}__" for name in names.split() for side in ("", "r", "i"))

    return {
        special("add sub mul truediv floordiv mod pow eq ne lt le gt ge"): [call(x, x), call(x, row), call(x, 2)],
        special("and or xor lshift rshift"): [call(whole, whole), call(mask, mask)],
        "__neg__ __pos__ __abs__": [call(x)],
        "__invert__": [call(whole), call(mask)],
        "__getitem__": [call(x, 0), call(x, slice(2)), call(x, mask), call(x, indices(2))],
    }


def _methods() -> dict[str, list[Call]]:
    x, cube = floats(3, 4), floats(2, 3, 4)
    return {
        """
        cpu data_ptr dense_dim detach detach_copy dim dim_order element_size get_device is_complex is_conj
        is_contiguous is_distributed is_floating_point is_inference is_neg is_pinned is_shared is_signed is_tensor
        ndimension nelement numel numpy random requires_grad share_memory sparse_dim storage
        storage_offset to_dense tolist untyped_storage poisson
        """: [call(x), call(cube)],
        "size stride": [call(x), call(x, 0)],
        "is_nonzero": [call(floats(1))],
        "is_same_size is_set_to result_type binomial": [call(x, x)],
        "copy": [call(x, x), call(x, floats(4))],
        "set resize_as": [call(x, cube), call(cube, x), call(x, floats(2, 6))],
        "fill": [call(x, 0.5), call(x, floats())],
        "bernoulli": [call(x), call(x, 0.5), call(x, x)],
        # A cast to the type that a tensor already has returns the tensor.
        "bfloat16 bool byte char half int long short": [call(x.to(dtype)) for dtype in _DTYPES],
        "type_as": [call(x, x), call(x, x.half()), call(x, x.long())],
        "type": [call(x, torch.float32), call(x, torch.int64)],
        "to": [call(x, "cpu"), call(x, torch.float32), call(x, torch.int64), call(x, x), call(x, x.long())],
        "new": [call(x, 5), call(x, 2, 5), call(x, [1.0, 2.0])],
        "new_tensor": [call(x, [1.0, 2.0]), call(x, 1.0), call(x, cube), call(x, floats(5))],
        "fill_diagonal": [call(x, 0.0)],
        "apply": [call(x, abs)],
        "map": [call(x, x, max)],
        "as_subclass": [call(x, torch.Tensor)],
    }


def _functions() -> dict[str, list[Call]]:
    x, cube, mask = floats(3, 4), floats(2, 3, 4), indices(3, 4).bool()
    return {
        # `where(mask)` has the same tensors as `where(mask, 1, 0)`, so the row can describe only one of them.
        "where": [
            *(call(*order) for each in (x, x.long()) for order in ((mask, each, each), (each, mask, each))),
            *(call(mask, number, number) for number in (1, 1.0)),
        ],
        "meshgrid": [call(floats(3), floats(4), indexing="ij"), call([floats(3), floats(4)], indexing="ij")],
        "index_select": [call(x, 0, indices(2)), call(cube, 2, indices(5))],
        "scatter": [call(x, 0, indices(2, 4), floats(2, 4)), call(cube, 2, indices(2, 3, 2), floats(2, 3, 2))],
        "repeat_interleave": [call(x, 2), call(x, 2, 1), call(x, indices(12) + 1), call(x, indices(4) + 1, 1)],
        "rot90": [call(x), call(cube, 2)],
        "unsafe_split": [call(x, 2), call(x, 2, 1)],
        "slice_copy": [call(x, 0, 1)],
        "view_as_complex_copy": [call(floats(3, 2))],
        "view_as_real_copy": [call(x.to(torch.complex64))],
        "native_dropout": [call(x, 0.5, True)],
        "max min": [call(x), call(cube), call(x, 1), call(cube, 0), call(x, x), call(x, other=x)],
        "einsum": [call("ij,jk->ik", x, floats(4, 5)), call("bij,bij->b", cube, cube), call("ij->ji", x)],
        "polygamma special.polygamma": [call(1, x), call(x, 1)],
        "unsafe_split_with_sizes": [call(x, [1, 2])],
        "split_copy": [call(x, 2)],
        "select_copy": [call(x, 0, 1), call(cube, 1, 1)],
        "special.gammainc special.gammaincc": [call(x, x)],
        "vander": [call(floats(4))],
        "norm_except_dim": [call(x), call(cube, 2, 1), call(cube, 2, -1)],
        "fake_quantize_per_tensor_affine": [call(x, 0.1, 0, 0, 255)],
        "fake_quantize_per_channel_affine": [call(x, floats(3), indices(3).int(), 0, 0, 255)],
    }


def _algebra() -> dict[str, list[Call]]:
    x, y, cube, row = floats(3, 4), floats(4, 5), floats(2, 3, 4), floats(4)
    orders = (1, 2, 3, torch.inf)
    return {
        # Without batch dimensions that broadcast, for which torch saves a copy.
        "matmul linalg.matmul __matmul__": [
            *(call(left, right) for left in (row, x, cube) for right in (row, y)),
            call(cube, floats(2, 4, 5)),
        ],
        "__rmatmul__": [call(y, x), call(row, x)],
        "chain_matmul": [call(x, y, floats(5, 2))],
        "addmm": [call(start, x, y) for start in (floats(3, 5), floats(5))],
        "addmv": [call(start, x, row) for start in (floats(3), floats())],
        "addr": [call(start, floats(3), row) for start in (x, row)],
        "addbmm": [call(start, cube, floats(2, 4, 5)) for start in (floats(3, 5), floats(5))],
        "baddbmm": [call(start, cube, floats(2, 4, 5)) for start in (floats(2, 3, 5), floats(5))],
        # Vector norms and the Frobenius norm. Order 0 and the other matrix norms save less.
        "norm": [call(x), call(cube), call(x, dim=1), *(call(cube, p, dim) for p in orders for dim in (None, 1))],
        "linalg.norm": [call(x), call(cube), call(x, dim=1), *(call(cube, p, 1) for p in orders)],
        "frobenius_norm nuclear_norm": [call(x, (0, 1)), call(cube, (0, 1))],
        "slogdet": [call(torch.eye(3)), call(torch.eye(3).repeat(2, 1, 1))],
        "pinverse linalg.pinv": [call(x), call(cube)],
    }


def _factories() -> dict[str, list[Call]]:
    x = floats(3, 4)
    return {
        "zeros ones empty rand randn": [call(3), call(3, 4), call((2, 3, 4))],
        "full": [call((3, 4), 1.0), call((3,), 1), call((3,), True)],
        "arange": [call(4), call(0, 1, 0.25)],
        "range": [call(0, 4)],
        "linspace logspace": [call(0, 1, 5)],
        "fft.fftfreq fft.rfftfreq": [call(4)],
        "eye": [call(3), call(3, 4)],
        "randint": [call(5, (3,)), call(0, 5, (3, 4))],
        "randperm bartlett_window blackman_window hamming_window hann_window kaiser_window": [call(4)],
        "tril_indices triu_indices": [call(3, 4)],
        "scalar_tensor": [call(1.0)],
        "empty_strided": [call((3, 4), (4, 1))],
        "empty_permuted": [call((3, 4), (1, 0))],
        "tensor as_tensor asarray": [call([1.0, 2.0]), call([1, 2]), call(1.0), call(x)],
        "from_numpy": [call(x.numpy()), call(x.long().numpy())],
    }


def _functional() -> dict[str, list[Call]]:
    x, row, line, image, table = floats(3, 4), floats(4), floats(2, 4, 6), floats(2, 4, 6, 6), floats(5, 4)
    causal = torch.ones(6, 6, dtype=torch.bool).tril()
    return {
        "F.dropout F.dropout1d feature_dropout alpha_dropout feature_alpha_dropout": [call(line, 0.5, True)],
        "F.alpha_dropout F.feature_alpha_dropout": [call(line), call(line, 0.5, True)],
        "F.dropout2d": [call(image, 0.5, True)],
        "F.dropout3d": [call(floats(2, 4, 3, 3, 3), 0.5, True)],
        "F.gumbel_softmax": [call(x), call(x, hard=True)],
        "F.embedding": [call(indices(3), table), call(indices(2, 3), table)],
        "embedding": [call(table, indices(3)), call(table, indices(2, 3))],
        "F.embedding_bag": [
            call(indices(2, 3), table),
            call(indices(4), table, indices(2)),
            call(indices(2, 3), table, mode="sum", per_sample_weights=floats(2, 3)),
            call(indices(4), table, indices(2), mode="sum", per_sample_weights=row),
        ],
        "F.batch_norm": [
            call(each, statistic, statistic, row, row, training)
            for each in (x, image)
            for statistic, training in ((row, True), (row, False), (None, True))
        ],
        "batch_norm instance_norm": [call(image, row, row, each, each, True, 0.1, 1e-5, False) for each in (row, None)],
        "F.scaled_dot_product_attention": [
            call(each, each, value, mask, rate)
            for each, value in ((image, image), (image, image[..., :3]), (image[0], image[0]))
            for mask in (None, causal, causal.float())
            for rate in (0.0, 0.5)
        ],
        "F.fold": [call(floats(2, 8, 9), (4, 4), 2)],
        "F.affine_grid affine_grid_generator": [call(floats(2, 2, 3), (2, 4, 6, 6), False)],
        "F.grid_sample": [call(image, floats(2, 3, 5, 2))],
        "grid_sampler grid_sampler_2d": [call(image, floats(2, 3, 5, 2), 0, 0, False)],
        "grid_sampler_3d": [call(floats(2, 4, 3, 3, 3), floats(2, 2, 2, 2, 3), 0, 0, False)],
        "F.upsample": [call(image, scale_factor=2), call(image, scale_factor=2, mode="bilinear")],
        "F.native_channel_shuffle": [call(image, 2)],
        "F.conv_tbc": [call(line, floats(2, 6, 3), floats(3))],
    }


def _spatial() -> dict[str, list[Call]]:
    groups = {}
    for rank in (1, 2, 3):
        x, kernel, d = floats(2, 4, *[6] * rank), floats(5, 4, *[3] * rank), f"{rank}d"
        # An odd kernel: with an even one, `padding="same"` saves a padded copy.
        groups[f"F.conv{d} conv{d}"] = [call(x, kernel, floats(5), padding=each) for each in (0, 1, "same")]
        groups[f"F.lp_pool{d}"] = [call(x, 2, 2)]
        groups[f"F.adaptive_avg_pool{d}"] = [call(x, 1), call(x, 2)]
        groups[f"max_pool{d} adaptive_max_pool{d} F.max_pool{d}_with_indices"] = [call(x, 2)]
        groups[f"F.adaptive_max_pool{d}_with_indices"] = [call(x, 2)]
        groups[f"F.fractional_max_pool{d}_with_indices"] = [call(x, 2, 3)]
    return groups


def _losses() -> dict[str, list[Call]]:
    x, labels, reductions = floats(3, 4), indices(3), ("mean", "sum", "none")
    pairs = [call(x, x, reduction=each) for each in reductions]
    return {
        "F.smooth_l1_loss": pairs,
        "F.mse_loss F.l1_loss F.huber_loss": [*pairs, *(call(x, x, reduction=each, weight=x) for each in reductions)],
        "F.cross_entropy": [
            *(call(x, target, floats(4), reduction=each) for target in (labels, x) for each in reductions),
            *(call(x, target, reduction=each) for target in (labels, x) for each in reductions),
            call(x, labels, label_smoothing=0.1),
            call(floats(2, 4, 3, 3), indices(2, 3, 3)),
        ],
        "F.poisson_nll_loss": [*pairs, call(x, x, full=True)],
        "kl_div": [call(x, x)],
        "margin_ranking_loss": [call(x, x, x)],
        "cosine_embedding_loss": [call(x, x, floats(3))],
    }
