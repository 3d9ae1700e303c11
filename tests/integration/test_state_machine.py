"""Model-based test: random sequences of commands and external edits against the expected state.

Each photo shows four blue triangles, some of them labelled. The dataset's files are read directly,
as a trainer reads them. DATATOOLS_STORIES sets the number of sequences.
"""

import copy
import json
import os
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from labelme_samples import (
    IMAGE_SIZE,
    make_image,
    make_shape,
    read_class_names,
    read_splits,
    snapshot_files,
    write_labelme,
)
from PIL import Image

import datatools

pytestmark = pytest.mark.slow

TRIANGLES = [
    [[x, y], [x + 30, y + 3], [x + 8, y + 22]] for x in (8, 56) for y in (5, 37)
]  # fmt: skip
AFFINE_TRANSFORM = {"__class_fullname__": "Affine", "p": 1, "rotate": [-25, 25], "scale": [0.6, 0.7]}
GROUP_REGEX = r"p00[01]|(p\d+)"  # groups p000 with p001; every other photo is its own group

labellings = st.dictionaries(st.integers(0, 3), st.sampled_from(["bolt", "nut", "nutt"]), min_size=1)
photo_indices = st.integers(0, 99)


@dataclass
class PhotoState:
    source_labels: dict | None  # triangle -> label
    base_labels: dict | None = None  # the source's labels at the last import
    labels: dict | None = None  # triangle -> class
    edited: bool = False  # in the dataset, since the last import
    fault: str = ""  # "away" (image moved out) or "emptied" (label file truncated)
    scene: str = ""  # the name of the photo that it duplicates, or its own


@dataclass
class ExpectedState:
    photos: dict = field(default_factory=dict)
    renames: dict = field(default_factory=dict)
    grouped: bool = False
    tile: int | None = None

    def apply_renames(self, labels):
        return {slot: self.renames.get(label, label) for slot, label in labels.items()}


def locate_triangle(x, y):
    """Return the index of the triangle at normalized coordinates (`x`, `y`)."""
    return 2 * (x > 0.5) + (y > 0.5)


class DatasetStateMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.temp_directory = Path(tempfile.mkdtemp())
        self.source, self.dataset_root = (self.temp_directory / "labelme", self.temp_directory / "out")
        self.model = ExpectedState()
        self.undo_stack = []  # (snapshot, model, is_synced) before each command since the last edit
        self.is_synced = True  # no external edit since the last command

    def teardown(self):
        shutil.rmtree(self.temp_directory)

    def select_photo(self, index, predicate):
        names = [name for name, photo in self.model.photos.items() if predicate(photo)]
        return names[index % len(names)] if names else None

    def select_usable_photo(self, index):
        return self.select_photo(index, lambda photo: photo.labels is not None and not photo.fault)

    def find_file(self, kind, name):
        return next((self.dataset_root / kind).glob(f"*/{name}.*"), None)

    def run_command(self, command, *arguments, **options):
        old_state = snapshot_files(self.dataset_root), copy.deepcopy(self.model)
        result = command(*arguments, **options)
        if snapshot_files(self.dataset_root) != old_state[0]:
            self.undo_stack.append((*old_state, self.is_synced))
        self.is_synced = True
        reported_files = " ".join(f for x in result.findings if x.severity != "note" for f in x.files)
        for name, photo in self.model.photos.items():
            assert not photo.fault or name in reported_files, f"{name} is {photo.fault}, with no finding"
        return result

    def find_leaks(self):
        """Return the scenes and groups whose usable photos span several splits."""
        splits, photos = read_splits(self.dataset_root), self.model.photos
        usable = [n for n in photos if splits.get(n, "all") != "all" and not photos[n].fault]
        groups = [{name for name in usable if photos[name].scene == scene} for scene in photos]
        groups += [{"p000", "p001"} & set(usable)] if self.model.grouped else []
        return [names for names in groups if len({splits[name] for name in names}) > 1]

    def record_external_edit(self):
        self.undo_stack.clear()
        self.is_synced = False

    # Edits to the source

    def write_labels(self, path, labels):
        write_labelme(path, [make_shape(label, TRIANGLES[slot]) for slot, label in labels.items()])

    @initialize(labels=st.lists(labellings, min_size=6, max_size=6))
    def create_dataset(self, labels):
        for photo_labels in labels:
            self.add_photo(photo_labels)
        self.convert(None, False, False)
        self.undo_stack.clear()

    @rule(labels=labellings, copy_of=st.sampled_from([None, "p000", "p002", "p003"]))
    def add_photo(self, labels, copy_of=None):
        name = f"p{len(list(self.temp_directory.glob('names/*'))):03d}"
        (self.temp_directory / "names" / name).mkdir(parents=True)
        self.write_labels(self.source / f"{name}.json", labels)
        pixels = np.array(make_image(copy_of or name).convert("L").convert("RGB")) * np.uint8(2)
        for triangle in TRIANGLES:
            cv2.fillPoly(pixels, [np.array(triangle)], (60, 130, 255))
        quality = 95 - len(self.model.photos) if copy_of else 95  # so that the bytes differ
        Image.fromarray(pixels).save(self.source / f"{name}.jpg", quality=quality)
        self.model.photos[name] = PhotoState(labels, scene=copy_of or name)

    @rule(number=photo_indices, labels=labellings)
    def relabel_in_source(self, number, labels):
        if name := self.select_photo(number, lambda photo: photo.source_labels and not photo.fault):
            self.write_labels(self.source / f"{name}.json", labels)
            self.model.photos[name].source_labels = labels

    @precondition(lambda self: sum(bool(p.source_labels) for p in self.model.photos.values()) > 4)
    @rule(number=photo_indices)
    def delete_from_source(self, number):
        if name := self.select_photo(number, lambda photo: photo.source_labels and not photo.fault):
            for path in self.source.glob(f"{name}.*"):
                path.unlink()
            self.model.photos[name].source_labels = None

    # Commands

    @rule(prefer=st.sampled_from([None, None, "source"]), prune=st.booleans(), fix=st.booleans())
    def convert(self, prefer, prune, fix, restore=False):
        photos = self.model.photos
        fix &= not any(photo.fault == "emptied" for photo in photos.values())
        prune &= not any(photo.fault for photo in photos.values())
        prefer = None if any(photo.fault == "emptied" for photo in photos.values()) else prefer
        options = {"prefer": prefer, "prune": prune, "rename": fix and {"nutt": "nut"}}
        keywords = {key: value for key, value in (options | {"restore": restore}).items() if value}
        leaked = self.dataset_root.exists() and self.find_leaks()
        result = self.run_command(datatools.convert, self.source, self.dataset_root, **keywords)
        assert leaked or not self.find_leaks() or "leak" in {f.kind for f in result.findings}
        if fix:
            self.model.renames["nutt"] = "nut"
        conflicts = " ".join(f for x in result.findings if x.severity == "error" for f in x.files)
        for name, photo in photos.items():
            if photo.labels is not None and fix:
                photo.labels = self.model.apply_renames(photo.labels)
            if photo.source_labels is None:
                photo.labels = None if prune else photo.labels
            elif list(photo.source_labels.items()) != list((photo.base_labels or {}).items()):
                expected = self.model.apply_renames(photo.source_labels)
                if photo.fault == "emptied" or (photo.edited and not prefer and name in conflicts):
                    assert name in conflicts
                    continue
                assert prefer or not photo.edited or photo.labels.keys() == expected.keys(), name
                photo.labels, photo.base_labels, photo.edited = expected, photo.source_labels, False
        usable_count = sum(photo.labels is not None and not photo.fault for photo in photos.values())
        assert result.images == datatools.stats(self.dataset_root).total.images
        assert datatools.stats(self.dataset_root).total.photos == usable_count

    @rule(factor=st.integers(1, 3), turn=st.booleans())
    def augment(self, factor, turn):
        pipeline = self.temp_directory / "turn.json"
        pipeline.write_bytes(json.dumps({"transform": AFFINE_TRANSFORM}).encode())
        self.run_command(datatools.augment, self.dataset_root, factor=factor, pipeline=pipeline if turn else None)

    @rule(size=st.sampled_from([None, 60, 72, 100]), empty=st.sampled_from([0, 0.5]))
    def tile(self, size, empty):
        options = {"size": size, "empty": empty} if size else {"remove": True}
        self.run_command(datatools.tile, self.dataset_root, **options)
        self.model.tile = size

    @precondition(lambda self: sum(bool(p.labels and not p.fault) for p in self.model.photos.values()) > 2)
    @rule(number=st.sampled_from([None, None, 0, 1, 2]), grouped=st.booleans())
    def split(self, number, grouped):
        scenes = {p.scene for p in self.model.photos.values() if p.labels and not p.fault}
        if len(scenes - {"p000", "p001"}) < 2:
            return
        options = {"seed": number, "group_by": GROUP_REGEX if grouped else None}
        result = self.run_command(datatools.split, self.dataset_root, **options)
        self.model.grouped |= grouped
        assert not self.find_leaks() or "leak" in {finding.kind for finding in result.findings}

    @precondition(lambda self: self.undo_stack and hasattr(datatools, "undo"))
    @rule()
    def undo(self):
        old_snapshot, model, self.is_synced = self.undo_stack.pop()
        datatools.undo(self.dataset_root)
        assert snapshot_files(self.dataset_root) == old_snapshot
        for name, photo in self.model.photos.items():
            old = model.photos.get(name, PhotoState(None))
            photo.base_labels, photo.labels, photo.edited = old.base_labels, old.labels, old.edited
        self.model.renames, self.model.grouped = model.renames, model.grouped
        self.model.tile = model.tile

    @precondition(lambda self: not any(photo.fault for photo in self.model.photos.values()))
    @rule(number=photo_indices, slot=st.integers(0, 3))
    def edit_through_export(self, number, slot):
        name = self.select_photo(number, lambda photo: photo.labels and slot not in photo.labels)
        if name is None:
            return
        shutil.rmtree(directory := self.temp_directory / "fix", ignore_errors=True)
        datatools.convert(self.dataset_root, directory, to="labelme")
        path = next(directory.rglob(f"{name}.json"))
        content = json.loads(path.read_bytes())
        scale = content["imageWidth"] / IMAGE_SIZE[0]
        content["shapes"].append(make_shape("bolt", (np.array(TRIANGLES[slot]) * scale).tolist()))
        path.write_bytes(json.dumps(content).encode())
        self.run_command(datatools.convert, directory, self.dataset_root)
        photo = self.model.photos[name]
        photo.labels, photo.edited = photo.labels | {slot: "bolt"}, True

    # External edits to the dataset

    @rule(number=photo_indices, how=st.sampled_from(["nudge", "delete", "reclass"]))
    def edit_a_row(self, number, how):
        if not (name := self.select_usable_photo(number)) or not (path := self.find_file("labels", name)):
            return
        photo, names = self.model.photos[name], read_class_names(self.dataset_root)
        first, *others = path.read_bytes().decode().splitlines()
        class_id, x, y, *sides = first.split()
        slot = locate_triangle(float(x), float(y))
        if how == "delete" and others:
            photo.labels = {key: label for key, label in photo.labels.items() if key != slot}
        elif how == "reclass" and "bolt" in names and photo.labels[slot] != "bolt":
            photo.labels = photo.labels | {slot: "bolt"}
            others.append(" ".join([str(names.index("bolt")), x, y, *sides]))
        else:
            centre_x = (TRIANGLES[slot][0][0] + 15) / IMAGE_SIZE[0]
            x = centre_x + (0.008 if float(x) < centre_x + 0.004 else -0.008)
            others.append(" ".join([class_id, f"{x:.6f}", y, *sides]))
        path.write_bytes("\r\n".join(others).encode())
        photo.edited = True
        self.record_external_edit()

    @rule(number=photo_indices)
    def scale_an_image(self, number):
        if name := self.select_usable_photo(number):
            with Image.open(path := self.find_file("images", name)) as image:
                scaled = image.resize(np.multiply(IMAGE_SIZE, 2 if image.size == IMAGE_SIZE else 1).tolist())
            scaled.save(path, quality=95)
            self.record_external_edit()

    @rule(number=photo_indices, split=st.sampled_from(["train", "val", "test"]))
    def move_to_another_split(self, number, split):
        if name := self.select_usable_photo(number):
            (self.dataset_root / "images" / split).mkdir(exist_ok=True)
            self.find_file("images", name).rename(self.dataset_root / "images" / split / f"{name}.jpg")
            self.record_external_edit()

    @rule(number=photo_indices)
    def move_image_out(self, number):
        if (name := self.select_usable_photo(number)) and (label := self.find_file("labels", name)):
            (self.temp_directory / "away" / label.parent.name).mkdir(parents=True, exist_ok=True)
            self.find_file("images", name).rename(self.temp_directory / "away" / label.parent.name / f"{name}.jpg")
            self.model.photos[name].fault = "away"
            self.record_external_edit()

    # An edit that no command has recorded exists only in the label file, which this rule deletes.
    @precondition(lambda self: self.is_synced and not any(photo.fault for photo in self.model.photos.values()))
    @rule(number=photo_indices, size=st.sampled_from([0, 60]), factor=st.integers(0, 2), back=st.booleans())
    def delete_and_restore_a_photo(self, number, size, factor, back):
        if not (name := self.select_usable_photo(number)):
            return
        photo, image = self.model.photos[name], self.find_file("images", name)
        image_bytes = image.read_bytes()
        image.unlink()
        self.find_file("labels", name).unlink()
        if size:
            self.tile(size, 0)
        if factor:
            self.augment(factor, False)
        assert not (size or factor) or not list(self.dataset_root.glob(f"*/*/{name}*"))
        if back or photo.edited or list((photo.source_labels or {}).items()) != [*photo.base_labels.items()]:
            image.parent.mkdir(parents=True, exist_ok=True)
            image.write_bytes(image_bytes)
            self.tile(self.model.tile, 0)
        else:
            self.convert(None, False, False, restore=True)
        self.undo_stack.clear()

    @precondition(lambda self: self.is_synced)
    @rule(number=photo_indices, keep=st.sampled_from([0, 17]))
    def truncate_label_file(self, number, keep):
        if name := self.select_usable_photo(number):
            path = self.find_file("labels", name)
            path.write_bytes(path.read_bytes()[:keep])
            self.model.photos[name].fault = "emptied"
            self.record_external_edit()

    @rule(number=photo_indices)
    def repair_fault(self, number):
        if name := self.select_photo(number, lambda photo: photo.fault):
            if self.model.photos[name].fault == "away":
                path = next(self.temp_directory.glob(f"away/*/{name}.jpg"))
                (self.dataset_root / "images" / path.parent.name).mkdir(parents=True, exist_ok=True)
                path.rename(self.dataset_root / "images" / path.parent.name / path.name)
            else:
                self.find_file("labels", name).unlink()  # the remedy that the finding suggests
                self.model.photos[name].fault = ""
                self.record_external_edit()
                self.run_command(datatools.augment, self.dataset_root, factor=1)
            self.model.photos[name].fault = ""
            self.record_external_edit()

    # Invariants

    @invariant()
    def check_labels_match_model(self):
        names = read_class_names(self.dataset_root)
        assert not (self.model.renames and "nutt" in names), "a fixed typo is still a class"
        for name, photo in self.model.photos.items():
            path = self.find_file("labels", name)
            if photo.labels is None:
                assert path is None
            elif photo.fault != "emptied":
                assert path, f"{name} has lost its label file"
                rows = [row.split() for row in path.read_bytes().splitlines()]
                actual = {locate_triangle(float(x), float(y)): names[int(n)] for n, x, y, _, _ in rows}
                assert (actual, len(rows)) == (photo.labels, len(actual)), name

    @invariant()
    def check_leaks_are_reported(self):
        if leaks := self.find_leaks():
            findings = datatools.qa(self.dataset_root, report=None).findings
            leak_findings = [f for f in findings if f.kind in ("leak", "look-alikes", "group-parted")]
            reported = [{Path(file).stem for file in f.files} for f in leak_findings if f.severity != "note"]
            assert all(any(names <= stems for stems in reported) for names in leaks)

    @invariant()
    def check_labels_match_pixels(self):
        with datatools.open_dataset(self.dataset_root) as opened:
            for sample in opened.dataset.samples:
                pixels = cv2.imread(str(sample.image)).astype(int)
                blue = pixels[..., 0] - pixels[..., 2] > 60
                labels = self.model.photos[sample.photo].labels
                assert sample.window or len(sample.xyxy) == len(labels), sample.name
                for box, outline in zip(sample.xyxy, sample.outlines(), strict=True):
                    assert outline, f"{sample.name} has lost an outline"
                    corners = np.array(outline.parts[0])
                    assert np.abs(np.r_[corners.min(0), corners.max(0)] - box).max() < 0.1
                    mask = np.zeros(blue.shape, np.uint8)
                    cv2.fillPoly(mask, [np.rint(corners - 0.5).astype(int)], 1)
                    is_sliver = sample.window and mask.sum() < 100  # JPEG blurs its colour away
                    assert is_sliver or blue[mask > 0].mean() > 0.55, sample.name

    @invariant()
    def check_tiles_match_photos(self):
        with datatools.open_dataset(self.dataset_root) as opened:
            for photo in opened.dataset.photos().samples:
                tiles = [s for s in opened.dataset.samples if s.is_tile and s.photo == photo.name]
                pixels = cv2.imread(photo.path).astype(int)
                polygons = np.array([shapely.Polygon(o.parts[0]) for o in photo.outlines()])
                for tile in tiles:
                    x1, y1, x2, y2 = tile.window
                    assert tile.split == photo.split
                    assert np.abs(cv2.imread(tile.path) - pixels[y1:y2, x1:x2]).mean() < 8
                    parts = shapely.intersection(polygons, shapely.box(*tile.window))
                    labelled = dict(zip(tile.objects.ids, tile.class_ids, strict=True))
                    for object_id, class_id, part in zip(photo.objects.ids, photo.class_ids, parts, strict=True):
                        if part.area > 1 or not part.area:
                            assert labelled.get(object_id) == (class_id if part.area else None)
                if self.is_synced:
                    is_large = photo.width > (self.model.tile or photo.width)
                    coverage = shapely.union_all([shapely.box(*tile.window) for tile in tiles])
                    missed_area = shapely.area(shapely.difference(polygons, coverage)).max()
                    assert missed_area < 1 if is_large else not tiles, photo.name
                    assert {tile.width for tile in tiles} <= {self.model.tile}

    @precondition(lambda self: self.is_synced)
    @invariant()
    def check_label_files_match_records(self):
        with datatools.open_dataset(self.dataset_root) as opened:
            for sample in opened.dataset.samples:
                assert sample.image.parent.name == sample.split
                label_file = self.dataset_root / "labels" / sample.split / f"{sample.name}.txt"
                rows = np.array(label_file.read_bytes().split(), float).reshape(-1, 5)
                centres = (sample.xyxy[:, :2] + sample.xyxy[:, 2:]) / 2 / (sample.width, sample.height)
                expected = np.column_stack((sample.class_ids, centres))
                assert np.allclose(*(t[np.argsort(t[:, 1] + 9 * t[:, 2])] for t in (rows[:, :3], expected)), atol=1e-3)


TestDatasetStateMachine = seed(int(os.environ.get("DATATOOLS_SEED", "0")))(DatasetStateMachine).TestCase
TestDatasetStateMachine.settings = settings(
    max_examples=int(os.environ.get("DATATOOLS_STORIES", "30")),
    stateful_step_count=30,
    deadline=None,
    database=None,
    phases=[Phase.generate],  # shrinking takes many minutes
    suppress_health_check=list(HealthCheck),
)
