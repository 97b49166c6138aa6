"""The peers' networks in PyTorch, and MONAI's under ONNX Runtime too."""

import io
import warnings

import onnxruntime
import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet
from monai.networks.nets import UNet
from torch import nn

# Which of the two is faster depends on the network and the processor, so both are timed.
LAYOUTS = {"": torch.contiguous_format, ", channels last": torch.channels_last}


def build_monai_unet():
    """As in MONAI's 2-D segmentation tutorial."""
    return UNet(2, 1, 1, channels=(16, 32, 64, 128, 256), strides=(2, 2, 2, 2), num_res_units=2)


def build_nnunet():
    """What nnU-Net plans for 512² images: 8 stages and 46 M parameters."""
    return PlainConvUNet(
        input_channels=1,
        n_stages=8,
        features_per_stage=(32, 64, 128, 256, 512, 512, 512, 512),
        conv_op=nn.Conv2d,
        kernel_sizes=3,
        strides=(1, 2, 2, 2, 2, 2, 2, 2),
        n_conv_per_stage=2,
        num_classes=2,
        n_conv_per_stage_decoder=2,
        conv_bias=True,
        norm_op=nn.InstanceNorm2d,
        norm_op_kwargs={"eps": 1e-5, "affine": True},
        nonlin=nn.LeakyReLU,
        nonlin_kwargs={"inplace": True},
    )


class PaperUNet(nn.Module):
    """The valve paper's U-Net, with the same 31,030,593 parameters as ours."""

    def __init__(self):
        super().__init__()
        widths = (64, 128, 256, 512, 1024)
        self.down = nn.ModuleList(map(self._build_block, (1, *widths[:-1]), widths, strict=True))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(self._build_block(2 * w, w) for w in widths[-2::-1])
        self.logits = nn.Conv2d(widths[0], 1, 1)

    @staticmethod
    def _build_block(inputs, width):
        return nn.Sequential(
            nn.Conv2d(inputs, width, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(inplace=True),
        )

    def forward(self, x):
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([skips.pop(), enlarge(x)], dim=1))
        return self.logits(x)


def build_forward_passes(name, build):
    """A 512² frame through a network, in each memory layout."""

    def build_forward_pass(layout):
        network = build().eval().to(memory_format=layout)
        frame = torch.rand(1, 1, 512, 512).to(memory_format=layout)
        return torch.inference_mode()(lambda: network(frame).numpy())

    return {name + suffix: build_forward_pass(layout) for suffix, layout in LAYOUTS.items()}


def build_monai_passes():
    """A 512² frame through MONAI's network, under PyTorch and as a user would deploy it."""
    frame, file = torch.rand(1, 1, 512, 512), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # that there is a newer exporter
        torch.onnx.export(
            build_monai_unet().eval(), frame, file, input_names=["frame"], dynamo=False
        )
    session = onnxruntime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])
    return {
        **build_forward_passes("MONAI, PyTorch", build_monai_unet),
        "MONAI, ONNX Runtime": lambda: session.run(None, {"frame": frame.numpy()}),
    }


def build_paper_steps(shape):
    """A training step of the paper's U-Net on a batch of `shape`, in each memory layout."""

    def build_step(layout):
        network = PaperUNet().to(memory_format=layout)
        optimizer = torch.optim.Adam(network.parameters(), 1e-4, fused=True)
        images = torch.rand(shape)[:, None].to(memory_format=layout)
        labels = (images > 0.99).float()

        def run_step():
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(network(images), labels).backward()
            optimizer.step()

        return run_step

    return {"PyTorch" + suffix: build_step(layout) for suffix, layout in LAYOUTS.items()}
