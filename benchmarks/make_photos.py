"""Write synthetic labelme photos of any size, for timing: make_photos.py OUT COUNT WIDTH HEIGHT."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from datatools.io import images
from datatools.models.demonstration import synthetic
from datatools.runtime.parallel import parallel_map

SLAB_COUNT = 50  # rendering is slow, so slabs are reused with different noise


def write_photo(slabs: Path, destination: Path, size: tuple[int, int], number: int) -> None:
    rng = np.random.default_rng(number)
    slab = slabs / f"slab_{number % SLAB_COUNT:03d}"
    pixels = cv2.resize(images.read_image(slab.with_suffix(".jpg")), size).astype(np.float32)
    for cells, strength in ((8, 14), (32, 12), (size[0] // 2, 5)):
        noise = rng.standard_normal((cells, cells), np.float32) * strength
        pixels += cv2.resize(noise, size)[..., None]
    photo = destination / f"photo_{number:06d}.jpg"
    photo.write_bytes(images.encode_image(pixels.clip(0, 255).astype(np.uint8), ".jpg", 92))
    document = json.loads(slab.with_suffix(".json").read_bytes())
    scale = np.array(size) / (synthetic.WIDTH, synthetic.HEIGHT)
    for shape in document["shapes"]:
        shape["points"] = (shape["points"] * scale).round(2).tolist()
    document.update(imagePath=photo.name, imageWidth=size[0], imageHeight=size[1])
    photo.with_suffix(".json").write_bytes(json.dumps(document).encode())


if __name__ == "__main__":
    output_directory, (count, width, height) = Path(sys.argv[1]), map(int, sys.argv[2:])
    output_directory.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as temp_directory:
        synthetic.draw_slabs(Path(temp_directory), SLAB_COUNT)
        write_one = partial(write_photo, Path(temp_directory), output_directory, (width, height))
        list(parallel_map(write_one, range(count), "Writing"))
