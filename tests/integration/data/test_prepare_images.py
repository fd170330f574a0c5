"""`lockstep prepare images`, against transformers' processors and Pillow."""

import json
import subprocess

import numpy as np
import pytest
from PIL import Image

from harness import command_line, measures_memory
from preparing import attributes, peak_kib, prepare, python_without_packages, read, refused

RANDOM = np.random.default_rng(0)


def noise(height, width, channels=3):
    return Image.fromarray(RANDOM.integers(256, size=(height, width, channels), dtype=np.uint8))


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


@pytest.mark.parametrize(
    ("name", "settings", "kept"),
    [
        ("ViT", {"size": {"height": 24, "width": 30}}, (24, 30)),
        ("ConvNext", {"size": 22, "crop_pct": 0.875}, (25, 25)),
    ],
)
def test_photos_get_the_pixels_of_the_model_s_processor(tmp_path, name, settings, kept):
    import transformers
    from transformers.image_utils import load_image

    (exif := Image.Exif())[0x0112] = 6  # taken with the camera on its side
    photos = [
        save(noise(41, 66), tmp_path / "photos/cat/2.JPG", exif=exif),
        save(noise(50, 37).convert("L"), tmp_path / "photos/cat/10.jpeg"),
        save(noise(33, 52).convert("P"), tmp_path / "photos/cat/more/palette.png", transparency=3),
        save(noise(9, 14, 4), tmp_path / "photos/dog/alpha.png"),
        save(noise(64, 31).convert("CMYK"), tmp_path / "photos/dog/cmyk.jpg"),
        save(noise(40, 40), tmp_path / "photos/dog/misnamed.jpg", format="webp"),
        *(save(noise(30, 31 + n), tmp_path / f"photos/Éland/{n}.png") for n in range(40)),
    ]
    for other in ("dog/._alpha.png", "dog/Thumbs.db", "notes.txt"):
        (tmp_path / "photos" / other).write_text("no image")
    (tmp_path / "model").mkdir()
    settings = settings | {"image_processor_type": f"{name}ImageProcessor"}
    (tmp_path / "model/preprocessor_config.json").write_text(json.dumps(settings))
    run = prepare(tmp_path, "images", "photos", "-o", "a.h5", "--processor", "model").succeeded()
    assert "left out 1 of 47" in run.stderr

    processor = getattr(transformers, f"{name}ImageProcessorPil").from_pretrained(tmp_path / "model")
    batch = processor([load_image(str(path)) for path in photos], do_rescale=False, do_normalize=False)
    expected = np.stack(batch["pixel_values"]).transpose(0, 2, 3, 1)
    stored = read(tmp_path / "a.h5", "inputs")
    assert stored.shape[1:3] == kept and stored.dtype == np.uint8
    top, left = (np.array(kept) - expected.shape[1:3]) // 2  # where evaluation crops
    assert np.array_equal(stored[:, top : top + expected.shape[1], left : left + expected.shape[2]], expected)
    classes = attributes(tmp_path / "a.h5", "labels")["classes"]
    folders = [path.relative_to(tmp_path / "photos").parts[0] for path in photos]
    assert [
        classes[label].encode(errors="surrogateescape").decode()
        for label in read(tmp_path / "a.h5", "labels")
    ] == folders
    assert [
        tmp_path / "photos" / bytes(row).decode() for row in read(tmp_path / "a.h5", "origin/files")
    ] == photos
    shown = subprocess.check_output(command_line("inspect", tmp_path / "a.h5", "--sample", "3"), text=True)
    assert 'file: dog/alpha.png\nlabels: 1, "dog"' in shown


def test_images_of_one_size_give_the_datasets_of_the_same_pixels_in_npy(tmp_path):
    pixels, labels = RANDOM.integers(256, size=(22, 5, 6, 1), dtype=np.uint8), np.arange(22) // 2
    for row, label in enumerate(labels):
        grey = pixels[row, ..., 0]
        save(
            Image.fromarray(grey.astype(np.uint16) * 257 if row % 2 else grey),
            tmp_path / f"digits/{label + 1}/{row}.png",
        )
    np.save(tmp_path / "x.npy", pixels)
    np.save(tmp_path / "y.npy", labels)
    prepare(
        tmp_path, "images", "digits", "--channels", "1", "-o", "a.h5", "--eval-output", "a-val.h5"
    ).succeeded()
    prepare(tmp_path, "npy", "x.npy", "y.npy", "-o", "b.h5", "--eval-output", "b-val.h5").succeeded()
    for part in (".h5", "-val.h5"):
        for name in ("inputs", "labels"):
            ours, theirs = (read(tmp_path / (stem + part), name) for stem in "ab")
            assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())
    assert list(attributes(tmp_path / "a.h5", "labels")["classes"]) == [str(n) for n in range(1, 12)]


def test_broken_images_are_named_or_skipped(tmp_path):
    good = save(image := noise(20, 40), tmp_path / "new/a.png")
    (tmp_path / "new/cut.png").write_bytes(good.read_bytes()[:-300])
    (tmp_path / "new/page.jpg").write_text("<html>404</html>")
    words = ["2 of 3", "new/cut.png", "truncated", "new/page.jpg", "--skip-broken"]
    refused(tmp_path, "data", words, "images", "new", "--size", "10")
    run = prepare(tmp_path, "images", "new", "--size", "10", "--skip-broken", "-o", "a.h5").succeeded()
    assert "new/page.jpg" in run.logged("warning")[0]
    expected = np.asarray(image.resize((20, 10), Image.Resampling.BICUBIC))[None, :, 5:15]
    assert np.array_equal(read(tmp_path / "a.h5", "inputs"), expected)


def test_unclear_folders_are_refused(tmp_path):
    for width, name in enumerate(
        ["all/train/cat/a", "all/val/cat/a", "loose/a", "loose/cat/a", "sizes/a", "sizes/b"]
    ):
        save(noise(4, 4 + width), tmp_path / f"{name}.png")
    refused(tmp_path, "data", ["both train and val"], "images", "all")
    refused(tmp_path, "data", ["loose/a.png has no class"], "images", "loose")
    refused(tmp_path, "data", ["sizes/b.png is 4 x 9", "--size"], "images", "sizes")
    refused(tmp_path, "data", ["all/val/cat", "--classes"], "images", "all/val", "--classes", "dog")
    refused(tmp_path, "data", ["preprocessor_config.json"], "images", "sizes", "--processor", "all")
    refused(
        tmp_path,
        "config",
        ["pip install pillow"],
        "images",
        "sizes",
        python=python_without_packages(tmp_path),
    )


@measures_memory
def test_ten_times_the_images_take_no_more_memory(tmp_path):
    image = save(noise(200, 200), tmp_path / "a.bmp")
    (tmp_path / "photos").mkdir()

    def peak_with(numbers):
        for number in numbers:
            (tmp_path / f"photos/{number}.bmp").symlink_to(image)
        return peak_kib(tmp_path, "images", "photos")

    small = peak_with(range(40))
    assert peak_with(range(40, 400)) < small + 5000  # of 42,000 more in the output
