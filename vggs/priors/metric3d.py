"""Normals from Metric3D v2 (Hu et al., 2024), through onnxruntime."""

from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from vggs.arguments.priors import PriorParams
from vggs.priors.weights import WeightsUnavailable, find_weights
from vggs.utils.errors import VggsError
from vggs.utils.files import reading
from vggs.utils.log import log

_HEIGHT, _WIDTH = 616, 1064
"""The network's input, in pixels."""
_PADDING = (123.675, 116.28, 103.53)
"""ImageNet's mean colour, which its makers pad with."""
_INPUT, _OUTPUT = "pixel_values", "predicted_normal"
"""The tensors' names in the ONNX export."""


class Metric3D:
    def __init__(self, path: Path) -> None:
        import onnxruntime

        self.path = path
        offered = onnxruntime.get_available_providers()
        providers = [name for name in ("CUDAExecutionProvider", "CPUExecutionProvider") if name in offered]
        # onnxruntime's errors derive from Exception itself.
        with reading(path, Exception):
            self.session = onnxruntime.InferenceSession(path, providers=providers)
        inputs = [node.name for node in self.session.get_inputs()]
        outputs = [node.name for node in self.session.get_outputs()]
        if inputs != [_INPUT] or _OUTPUT not in outputs:
            raise VggsError(
                f"{path} is not a Metric3D export: it maps {inputs} to {outputs}, not {_INPUT} to {_OUTPUT}; "
                "give --metric3d_weights another, or use --normal_prior depth"
            )

    def normals(self, image: np.ndarray) -> np.ndarray:
        """Unit normals (h, w, 3) in the camera's axes, covering a uint8 RGB photo; 0 where there is none."""
        scale = min(_HEIGHT / image.shape[0], _WIDTH / image.shape[1])
        height, width = (max(1, round(side * scale)) for side in image.shape[:2])
        top, left = (_HEIGHT - height) // 2, (_WIDTH - width) // 2
        canvas = np.full((_HEIGHT, _WIDTH, 3), _PADDING, np.float32)
        canvas[top : top + height, left : left + width] = cv2.resize(image, (width, height))
        with reading(self.path, Exception):
            (output,) = self.session.run([_OUTPUT], {_INPUT: canvas.transpose(2, 0, 1)[None].copy()})
            normal = cv2.resize(np.dstack(output[0, :3]).astype(np.float32), (_WIDTH, _HEIGHT))
        normal = np.nan_to_num(normal[top : top + height, left : left + width], posinf=0, neginf=0)
        return normal / np.linalg.norm(normal, axis=-1, keepdims=True).clip(1e-12)


def open_metric3d(params: PriorParams) -> Metric3D | None:
    """The network; None if it is not wanted, or if it cannot be had and was not insisted on."""
    insisted = params.normal_prior == "metric3d"
    if params.normal_prior == "depth":
        return None
    if find_spec("onnxruntime") is None:
        if insisted:
            raise VggsError("--normal_prior metric3d needs onnxruntime: pip install onnxruntime")
        log.info("normals come from the prior's depth (pip install onnxruntime for Metric3D's)")
        return None
    try:
        path = find_weights(params.metric3d_weights, "onnx/model.onnx", "--metric3d_weights")
    except WeightsUnavailable as error:
        if insisted:
            raise
        log.warning(f"normals come from the prior's depth: {error}")
        return None
    log.info(f"normals come from Metric3D ({params.metric3d_weights})")
    return Metric3D(path)
