import shutil

import cv2
import numpy as np
import pytest
from detector_samples import make_sample, render_photo, write_photos
from labelme_samples import index_findings, read_boxes
from pytest import approx

import datatools
from datatools import models
from datatools.models.evaluation.uncertainty_bands import CountingAccuracy, choose_bands, score_counting

pytestmark = pytest.mark.slow

BOX_A, BOX_B, FALSE_BOX = [0, 0, 10, 10], [50, 50, 60, 60], [80, 0, 90, 10]


def test_band_spans_overlap_of_true_and_false_scores():
    predicted = [make_sample([BOX_A, FALSE_BOX, BOX_B], scores=[0.9, 0.6, 0.4])]
    (low, high), absent_band = choose_bands([make_sample([BOX_A, BOX_B])] * 40, predicted * 40, [0.5, 0.5])
    assert 0.3 < low < 0.4 and 0.6 < high < 0.7
    assert absent_band[0] < 0.05 and absent_band[1] > 0.99


def test_band_lies_between_separated_scores():
    predicted = [make_sample([BOX_A, FALSE_BOX], scores=[0.8, 0.2])]
    assert choose_bands([make_sample([BOX_A])] * 40, predicted * 40, [0.5]) == [approx((0.4, 0.6))]
    [(low, high)] = choose_bands([make_sample([BOX_A])], predicted, [0.5])
    assert low < 0.4 and high > 0.6  # One image gives a wider band.


def test_counting():
    predicted = [
        make_sample([BOX_A, BOX_B], scores=[0.9, 0.9]),
        make_sample([BOX_A, BOX_B], scores=[0.9, 0.55]),  # one is uncertain
        make_sample([BOX_A], scores=[0.9]),  # one is missed
        make_sample([BOX_A, FALSE_BOX], scores=[0.9, 0.9]),  # a false positive compensates for a miss
    ]
    counting = score_counting([make_sample([BOX_A, BOX_B])] * 4, predicted, [0.5], [(0.4, 0.6)])
    assert counting == CountingAccuracy(4, 3 / 4, 1 / 8, 1 / 4, 1 / 4)


def test_inspect_uses_the_bands_that_eval_saves(run, data, tmp_path):
    photos = write_photos(tmp_path / "new", range(100, 104), labelled=False)
    rows = "".join(f"p{n},bolt,1\np{n},nut,{1 + (n == 100)}\n" for n in range(100, 104))
    (schedule := tmp_path / "s.csv").write_bytes(f"part,class,count\n{rows}".encode())

    def run_inspect():
        finders = [models.load_finder(run)]
        return datatools.inspect(photos, tmp_path / "out", finders=finders, schedule=schedule)

    assert "default-bands" in index_findings(run_inspect())
    bands = models.eval(run, data).unsure
    assert models.load_finder(run).bands == bands
    result = run_inspect()
    assert "default-bands" not in index_findings(result)
    assert {part.part: part.verdict for part in result.parts}["p100"] != "pass"
    assert {predicted.class_name for predicted in result.objects} == {"bolt", "nut"}
    assert all(predicted.score >= bands[predicted.class_name][0] - 1e-3 for predicted in result.objects)


def test_predict_labels_the_frames_of_a_video_once(run, data, tmp_path):
    models.eval(run, data)
    (directory := tmp_path / "films").mkdir()
    writer = cv2.VideoWriter(str(directory / "v.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 5, (96, 64))
    for number in [100] * 5 + [101] * 5:
        writer.write(np.asarray(render_photo(number))[..., ::-1].copy())
    writer.release()
    for _ in range(2):
        result = models.predict(run, directory, directory)
        assert [p.file for p in result.photos] == [f"v.avi/v_00m0{n}.000s.jpg" for n in (0, 1)]
    datatools.convert(shutil.copytree(directory, tmp_path / "moved"), tmp_path / "set", trust_guesses=True)
    converted = read_boxes(tmp_path / "set")
    table = result.objects()
    assert len(table["photo"]) == sum(map(len, converted.values())) > 0
    for predicted, boxes in zip(result.photos, converted.values(), strict=True):
        assert [item.name for item in predicted.objects] == [box[0] for box in boxes]
        assert np.allclose([item.xyxy for item in predicted.objects], [box[1:] for box in boxes], atol=1)
