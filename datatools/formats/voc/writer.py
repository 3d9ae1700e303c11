"""Pascal VOC writer: `JPEGImages/`, `Annotations/` and `ImageSets/Main/`."""

from functools import partial
from html import escape
from pathlib import Path

from datatools.core.dataset import Dataset, Sample
from datatools.core.findings import Finding
from datatools.formats.voc.reader import round_box_to_pixels
from datatools.formats.writer_utils import (
    DECIMALS,
    export_samples,
    get_image_filename,
    reject_control_characters,
    report_samples,
    round_values,
    write_class_list,
    write_file,
)

_DOCUMENT_TEMPLATE = """\
<annotation>
  <folder>JPEGImages</folder>
  <filename>{}</filename>
  <size>
    <width>{}</width>
    <height>{}</height>
    <depth>3</depth>
  </size>
  <segmented>0</segmented>
{}</annotation>
"""
_OBJECT_TEMPLATE = """\
  <object>
    <name>{}</name>
    <pose>Unspecified</pose>
    <truncated>0</truncated>
    <difficult>0</difficult>
    <bndbox>
      <xmin>{}</xmin>
      <ymin>{}</ymin>
      <xmax>{}</xmax>
      <ymax>{}</ymax>
    </bndbox>{}
  </object>
"""
_SUBPIXEL_TEMPLATE = "\n    <subpixel>{} {} {} {}</subpixel>"


def write_voc(dataset: Dataset, directory: Path) -> list[Finding]:
    reject_control_characters(dataset)
    write_labels = partial(_write_document, directory.resolve(), dataset.names)
    outline_flags = list(export_samples(dataset, directory, "JPEGImages", write_labels))
    write_class_list(dataset, directory)
    for split in dataset.splits:
        names = "".join(f"{sample.name}\n" for sample in dataset.subset(split).samples)
        write_file(directory / "ImageSets" / "Main" / f"{split}.txt", names.encode())
    outlined_samples = [
        sample for sample, has_outlines in zip(dataset.samples, outline_flags, strict=True) if has_outlines
    ]
    return report_samples(outlined_samples, "outlines-left-out", "VOC holds boxes only. For outlines, use --to coco")


def _write_document(directory: Path, names: tuple[str, ...], sample: Sample) -> bool:
    """Return whether `sample` has outlines. Uses templates, as an element tree is much slower."""
    objects = []
    for class_id, box in zip(sample.objects.classes, sample.objects.list_boxes(), strict=True):
        subpixel_box = round_values(box, DECIMALS - 1)
        integer_box = round_box_to_pixels(subpixel_box)
        subpixel = "" if subpixel_box == list(integer_box) else _SUBPIXEL_TEMPLATE.format(*subpixel_box)
        objects.append(_OBJECT_TEMPLATE.format(escape(names[class_id], False), *integer_box, subpixel))
    file = escape(get_image_filename(sample), False)
    text = _DOCUMENT_TEMPLATE.format(file, sample.width, sample.height, "".join(objects))
    write_file(f"{directory}/Annotations/{sample.name}.xml", text.encode())
    return sample.objects.has_outlines
