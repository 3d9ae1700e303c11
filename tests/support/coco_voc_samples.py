"""Small COCO and VOC documents."""

BOX = ("crack", 10, 20, 40, 60)


def make_coco(names=("a.jpg",), categories=((1, "crack"),), **fields):
    return {
        "images": [{"id": n, "file_name": name, "width": 100, "height": 80} for n, name in enumerate(names)],
        "categories": [{"id": id, "name": name, "supercategory": "defects"} for id, name in categories],
        "annotations": [
            {"image_id": n, "category_id": 1, "bbox": [10, 20, 30, 40], **(fields if n == 0 else {})}
            for n in range(len(names))
        ],
    }


def make_voc(filename="a.jpg", box="<xmin>10</xmin><ymin>20.0</ymin><xmax>40</xmax><ymax> 60 </ymax>"):
    return (
        f"<annotation><filename>{filename}</filename><size><width>100</width><height>80</height>"
        f"</size><object><name>crack</name><part><name>tip</name><bndbox/></part><bndbox>{box}"
        "</bndbox></object></annotation>"
    )
