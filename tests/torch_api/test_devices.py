"""Programs for a GPU. They are not run here: their labels come from torch's source, meta tensors and an H200."""

import pytest

from tests.torch_api.snippets import HEAD, assert_agreement, assert_reported, each, findings

LOGGED = """
y = (w.to(device) * 2).sigmoid()
shown = y.detach().cpu().numpy()
shown *= 255{}
y.sum().backward()
"""
RECURRENT = """
steps, _ = nn.GRU(4, 4).to(device)(c.to(device))
steps += 1{}
steps.sum().backward()
"""
CELL = """
hidden, cell = nn.LSTMCell(4, 4).to(device)(c.to(device))
hidden += 1
cell[0] = 0{}
hidden.sum().backward()
"""
EITHER = 'device = torch.device("cuda" if torch.cuda.is_available() else "cpu")'


@each(
    move_copies='device = "cuda:0"' + LOGGED.format(""),
    no_move='device = "cpu"' + LOGGED.format("  # GL104"),
    cudnn_keeps_its_result='device = "cuda"' + RECURRENT.format("  # GL101"),
    cpu_does_not='device = "cpu"' + RECURRENT.format(""),
    fused_cell_keeps_its_new_state='device = "cuda"' + CELL.format("  # GL101"),
    cpu_cell_does_not='device = "cpu"' + CELL.format(""),
    fused_attention="""
        q = w.cuda().expand(2, 2, 4, 4)
        y = F.scaled_dot_product_attention(q, q, q, dropout_p=0.1)
        y *= 2  # GL101
        y.sum().backward()
    """,
    cudnn_norm_copies_a_scattered_input="""
        x = (w.cuda().repeat(2, 4, 1, 1) * 2).transpose(-1, -2)
        y = nn.BatchNorm2d(4).cuda()(x)
        x.detach().mul_(2)
        y.sum().backward()
    """,
    autocast_copies_the_old_cell_state="""
        x = w.cuda() * 2
        with torch.autocast("cuda"):
            y, _ = nn.LSTMCell(4, 4).cuda()(x * 2, (x * 3, x))
        x += 1
        y.sum().backward()
    """,
    autocast_copies_no_half_input="""
        x = torch.rand(2, 4, 4, device="cuda").half()
        with torch.autocast("cuda"):
            y, _ = nn.GRU(4, 4, batch_first=True).cuda()(x)
        x += 1  # GL101
        y.sum().backward()
    """,
    no_float32_kernel_for_grouped_attention="""
        q = torch.rand(2, 4, 8, 8, device="cuda", requires_grad=True)
        y = F.scaled_dot_product_attention(q, q[:, :2], q[:, :2], enable_gqa=True)
        y *= 2
        y.sum().backward()
    """,
    norm_of_a_wider_copy="""
        with torch.autocast("cuda"):
            x = w.cuda() @ c.cuda()
            x += F.layer_norm(x, (4,))
        x.sum().backward()
    """,
    unknown_device_is_no_finding="""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.gru = nn.GRU(4, 4)
            def forward(self, x):
                steps, _ = self.gru(x)
                steps += 1
                return steps
    """,
    two_gpus='y = w.to("cuda:0").exp()\ny.to("cuda:1").add_(1)\ny.to("cuda").add_(1)  # GL101\ny.sum().backward()',
    cudnn_switched_off='device = "cuda"\ntorch.backends.cudnn.enabled = False' + RECURRENT.format(""),
    cudnn_is_for_cuda='device = "mps"' + RECURRENT.format(""),
    default_device="""
        torch.set_default_device("cuda")
        y = nn.Linear(4, 4)(torch.ones(4)).sigmoid()
        y.detach().cpu().mul_(255)
        y.sum().backward()
    """,
    moved_parameter_is_no_leaf="nn.Parameter(c).cuda()[0] = 1",
    staged_batch="""
        for x in torch.utils.data.DataLoader(data):
            y = x.cuda() * w.cuda()
            x *= 255
            y.sum().backward()
    """,
    staged_by_a_tensor_class="y = c.type(torch.cuda.FloatTensor) * w.cuda()\nc += 1\ny.sum().backward()",
    through_unknown_code='device = "cuda"' + LOGGED.format("").replace("(w.to(device) * 2)", "unknown(w.to(device))"),
    all_reduce="y = w.exp()\ntorch.distributed.all_reduce(y)  # GL104\ny.sum().backward()",
)
def test_the_device_decides(source):
    assert_reported(source)


@pytest.mark.parametrize(
    "device",
    [
        'torch.device(f"cuda:{rank}")',
        'torch.device("cuda", rank)',
        '"cuda:%d" % rank',
        "int(rank)",
        "torch.cuda.current_device()",
        "parser.parse_args().device",
    ],
)
def test_a_gpu_is_known_however_it_is_named(device):
    head = f"""{HEAD}import argparse, os
rank, parser = os.environ["LOCAL_RANK"], argparse.ArgumentParser()
parser.add_argument("--device", default="cuda")
device = {device}"""
    assert_reported(head + LOGGED.format("") + RECURRENT.format("  # GL101"))


@each(
    frozen_again=EITHER + "\nv = w.to(device)\nv.requires_grad_(False)\nv += 1",
    sum_keeps_nothing=EITHER + "\ntotal = c.to(device)\nfor _ in range(2):\n    total += w\n    total.sum().backward()",
)
def test_a_move_that_may_not_copy_makes_no_view(source):
    assert_agreement(source)


def test_a_finding_names_the_one_device_on_which_it_fails():
    def message(program):
        (finding,) = findings(HEAD + EITHER + program.format(""))
        return finding.message

    assert message(LOGGED).endswith("(only on the CPU)")
    assert message(RECURRENT).endswith("(only on CUDA)")
    assert findings(HEAD + "device = unknown()" + LOGGED.format(""))[0].message.endswith("(only on the CPU)")
    assert "only" not in message(LOGGED.replace(".cpu().numpy()", ""))
