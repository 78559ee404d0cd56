"""Samples for the names that `op_db` lacks, or calls only in unusual ways. They replace its samples."""

from __future__ import annotations

import torch

from gradlint.torch_api.measure.calls import Call, call


def floats(*shape: int) -> torch.Tensor:
    """Values between 0 and 1, so that they also serve as probabilities and variances."""
    return torch.linspace(0.1, 0.9, torch.Size(shape).numel()).reshape(shape)


def indices(*shape: int, below: int = 2) -> torch.Tensor:
    return torch.arange(torch.Size(shape).numel()).reshape(shape) % below


def own_samples() -> dict[str, list[Call]]:
    """By name, without `Tensor.`, `torch.` or the underscore of an in-place variant."""
    groups = _operators() | _methods() | _functions() | _factories() | _functional()
    return {name: calls for names, calls in groups.items() for name in names.split()}


def _operators() -> dict[str, list[Call]]:
    x, row, whole, mask = floats(3, 4), floats(4), indices(3, 4), indices(3, 4).bool()

    def special(names: str) -> str:
        return " ".join(f"__{side}{name}__" for name in names.split() for side in ("", "r", "i"))

    return {
        special("add sub mul truediv floordiv mod pow eq ne lt le gt ge"): [call(x, x), call(x, row), call(x, 2)],
        special("and or xor lshift rshift"): [call(whole, whole), call(mask, mask)],
        special("matmul"): [call(x, floats(4, 5)), call(floats(4, 5), x), call(x, row), call(row, x)],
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
        ndimension nelement numel numpy random requires_grad retain_grad share_memory sparse_dim storage
        storage_offset to_dense tolist untyped_storage poisson
        """: [call(x), call(cube)],
        "size stride": [call(x), call(x, 0)],
        "is_nonzero": [call(floats(1))],
        "is_same_size is_set_to result_type binomial": [call(x, x)],
        "copy": [call(x, x), call(x, floats(4))],
        "set": [call(x, cube)],
        "type_as": [call(x, x), call(x, x.half()), call(x, x.long())],
        "type": [call(x)],
        "to": [call(x, "cpu"), call(x, torch.float32), call(x, torch.int64), call(x, x), call(x, x.long())],
        "new": [call(x, 5), call(x, 2, 5), call(x, [1.0, 2.0])],
        "new_tensor": [call(x, [1.0, 2.0]), call(x, 1.0), call(x, cube), call(x, floats(5))],
        "fill_diagonal": [call(x, 0.0)],
        "apply": [call(x, abs)],
        "map": [call(x, x, max)],
        "register_hook": [call(x, print)],
        "as_subclass": [call(x, torch.Tensor)],
    }


def _functions() -> dict[str, list[Call]]:
    x, cube, mask = floats(3, 4), floats(2, 3, 4), indices(3, 4).bool()
    return {
        "where": [call(mask, x, x), call(x, mask, x), call(mask)],
        "max min": [call(x), call(cube), call(x, 1), call(cube, 0), call(x, x), call(x, other=x)],
        "einsum": [call("ij,jk->ik", x, floats(4, 5)), call("bij,bij->b", cube, cube), call("ij->ji", x)],
        "polygamma special.polygamma": [call(1, x), call(x, 1)],
        "slogdet": [call(torch.eye(3))],
        "chain_matmul": [call(x, floats(4, 5), floats(5, 2))],
        "unsafe_split_with_sizes": [call(x, [1, 2])],
        "split_copy": [call(x, 2)],
        "select_copy": [call(x, 0, 1), call(cube, 1, 1)],
        "special.gammainc special.gammaincc": [call(x, x)],
        "vander": [call(floats(4))],
        "norm_except_dim": [call(x), call(cube)],
        "fake_quantize_per_tensor_affine": [call(x, 0.1, 0, 0, 255)],
        "fake_quantize_per_channel_affine": [call(x, floats(3), indices(3).int(), 0, 0, 255)],
    }


def _factories() -> dict[str, list[Call]]:
    x = floats(3, 4)
    return {
        "zeros ones empty rand randn": [call(3), call(3, 4), call((2, 3, 4))],
        "full": [call((3, 4), 1.0), call((3,), 1), call((3,), True)],
        "arange": [call(4), call(0, 1, 0.25)],
        "range": [call(0, 4)],
        "linspace logspace": [call(0, 1, 5)],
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
    x, line, image, volume = floats(3, 4), floats(2, 4, 6), floats(2, 4, 6, 6), floats(2, 4, 6, 6, 6)
    return {
        "F.dropout F.dropout1d F.alpha_dropout F.feature_alpha_dropout feature_dropout": [call(line, 0.5, True)],
        "F.dropout2d": [call(image, 0.5, True)],
        "F.dropout3d": [call(volume, 0.5, True)],
        "F.gumbel_softmax": [call(x), call(x, hard=True)],
        "F.lp_pool1d": [call(line, 2, 2)],
        "F.lp_pool2d": [call(image, 2, 2)],
        "F.lp_pool3d": [call(volume, 2, 2)],
        "F.max_pool1d_with_indices F.adaptive_max_pool1d_with_indices": [call(line, 2)],
        "F.max_pool2d_with_indices F.adaptive_max_pool2d_with_indices": [call(image, 2)],
        "F.max_pool3d_with_indices F.adaptive_max_pool3d_with_indices": [call(volume, 2)],
        "F.fractional_max_pool2d_with_indices": [call(image, 2, 3)],
        "F.fractional_max_pool3d_with_indices": [call(volume, 2, 3)],
        "F.fold": [call(floats(2, 8, 9), (4, 4), 2)],
        "F.affine_grid": [call(floats(2, 2, 3), (2, 4, 6, 6), False)],
        "F.upsample": [call(image, scale_factor=2), call(image, scale_factor=2, mode="bilinear")],
        "F.native_channel_shuffle": [call(image, 2)],
        "F.conv_tbc": [call(line, floats(2, 6, 3), floats(3))],
    }
