"""Running a model in PyTorch: on a GPU, or on a CPU if it cannot be exported."""

import torch

from dist_train.models.store import StoredModel
from dist_train.runtime.hardware import inference_batch_size, usual_torch_modes
from dist_train.tasks.target import Outputs
from dist_train.tasks.task import Task
from shards.faces.photo import Pixels


class TorchRunner:
    """A model on a device, for one thread to call."""

    takes_one_core = False

    def __init__(self, stored: StoredModel, device: torch.device) -> None:
        with usual_torch_modes():
            self._task = Task.load(stored, device)
        self._batch_size = inference_batch_size(stored.metadata.preprocessing.image_size, device)

    @torch.no_grad()
    def __call__(self, images: Pixels) -> Outputs:
        """The table that the targets read, for N×H×W×3 images."""
        on_device = torch.from_numpy(images).to(self._task.device).permute(0, 3, 1, 2)
        outputs: Outputs = torch.cat(list(map(self._task.outputs, on_device.split(self._batch_size)))).cpu().numpy()
        return outputs
