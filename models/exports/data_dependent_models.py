"""Toy models whose sizes or steps depend on data. toy_models.py writes them with the others."""

from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign

from exports.exporting import Subject, shaken, signals

CHANNELS = 8


class Pyramid(nn.Module):
    out_channels = CHANNELS

    def __init__(self) -> None:
        super().__init__()
        self.fine, self.coarse = (
            nn.Conv2d(3, CHANNELS, 5, 4, 2),
            nn.Conv2d(CHANNELS, CHANNELS, 2, 2),
        )

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        fine = self.fine(image)
        return OrderedDict(fine=fine, coarse=self.coarse(fine.relu()))


class OneImage(nn.Module):
    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.detector([image])[0].values())


def detector(kind: type, **settings: object) -> Subject:
    model = kind(Pyramid(), min_size=48, max_size=96, **settings)
    return Subject(OneImage(shaken(model)), signals("image", (3, 40, 56), (3, 61, 47)))


def anchors() -> AnchorGenerator:
    return AnchorGenerator(((12,), (28,)), ((0.5, 1.0),) * 2)


def rcnn(kind: type, **heads: object) -> Subject:
    return detector(
        kind,
        rpn_anchor_generator=anchors(),
        rpn_post_nms_top_n_test=12,
        box_roi_pool=regions(3),
        box_head=nn.Sequential(nn.Flatten(), nn.Linear(9 * CHANNELS, 16)),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 3),
        box_detections_per_img=5,
        **heads,
    )


def regions(side: int) -> MultiScaleRoIAlign:
    return MultiScaleRoIAlign(["fine", "coarse"], side, 2, canonical_scale=20, canonical_level=3)


def mask_rcnn() -> Subject:
    predictor = detection.mask_rcnn.MaskRCNNPredictor(CHANNELS, 4, 3)
    heads = {"mask_roi_pool": regions(4), "mask_head": nn.ReLU(), "mask_predictor": predictor}
    return rcnn(detection.MaskRCNN, **heads)


def keypoint_rcnn() -> Subject:
    predictor = detection.keypoint_rcnn.KeypointRCNNPredictor(CHANNELS, 3)
    heads = {"keypoint_roi_pool": regions(4), "keypoint_head": nn.ReLU()}
    return rcnn(detection.KeypointRCNN, keypoint_predictor=predictor, **heads)


class Experts(nn.Module):
    """A mixture of experts, each of which sees only the tokens that chose it."""

    def __init__(self) -> None:
        super().__init__()
        self.router = nn.Linear(12, 4)
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(12, 12), nn.GELU()) for _ in range(4))

    def forward(self, tokens: Tensor) -> Tensor:
        shares, chosen = self.router(tokens).softmax(1).topk(2)
        mixed = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            part = expert(tokens[rows]) * shares[rows, ranks, None]
            mixed = mixed.scatter_add(0, rows[:, None].expand_as(part), part)
        return mixed


class Search(nn.Module):
    """Greedy decoding inside the file: a loop that ends once enough attention has been spent."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.mix, self.head = nn.Embedding(9, 6), nn.Linear(6, 6), nn.Linear(6, 9)

    def forward(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        state, spent = memory.mean(0), torch.zeros_like(memory[:, 0])
        tokens = torch.zeros(1, dtype=torch.int64)
        while bool(spent.max() < 2):
            attention = (memory @ state).softmax(0)
            state = self.mix(attention @ memory + self.embed(tokens[-1])).tanh()
            if bool(state.sum() < 0):
                state = -state
            tokens = torch.cat((tokens, self.head(state).argmax()[None]))
            spent = spent + attention
        return tokens, state


DATA_DEPENDENT: dict[str, Callable[[], Subject]] = {
    "mask-rcnn": mask_rcnn,
    "keypoint-rcnn": keypoint_rcnn,
    "retinanet": lambda: detector(
        detection.RetinaNet,
        num_classes=3,
        anchor_generator=anchors(),
        score_thresh=0.001,
        detections_per_img=9,
    ),
    "experts": lambda: Subject(Experts(), signals("tokens", (9, 12), (1, 12), (30, 12))),
    "search": lambda: Subject(torch.jit.script(Search()), signals("memory", (4, 6), (11, 6))),
}
