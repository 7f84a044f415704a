import tarfile

import numpy as np
import pytest
from PIL import Image, ImageDraw

import tfckpt
from picture_runs import PIXELS, model, picture, run, values
from support import EXAMPLE, cli
from tfckpt._run.pictures.files import find_pictures
from tfckpt._run.pictures.label_files import read_labels

SHAPES = ["circle", "cross", "bars"]


def draw(shape, random, size):
    canvas = Image.new("RGB", (size, size), "white")
    pen, colour, width = ImageDraw.Draw(canvas), tuple(random.integers(0, 120, 3).tolist()), size // 8
    left, top, right, bottom = (size * (random.uniform(0.05, 0.2, 4) + [0, 0, 0.72, 0.72])).tolist()
    if shape == "circle":
        pen.ellipse((left, top, right, bottom), outline=colour, width=width)
    else:
        ends = (top, bottom) if shape == "bars" else (bottom, top)
        pen.line((left, top, right, ends[0]), colour, width)
        pen.line((left, bottom, right, ends[1]), colour, width)
    return canvas


def test_from_an_archive_and_a_png_to_the_right_label(tf2_graph, tmp_path):
    random, labels = np.random.default_rng(0), np.arange(150) % 3
    pictures = np.stack([np.asarray(draw(SHAPES[label], random, 16)) for label in labels])
    tf2_graph("running_models.train_classifier", tmp_path / "shapes" / "model", pictures / 127.5 - 1, labels)
    with tarfile.open(tmp_path / "shapes.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "shapes", "shapes_v1")
    (tmp_path / "labels.txt").write_text("\n".join(SHAPES) + "\n")
    for number, shape in enumerate(SHAPES):
        draw(shape, random, 96).save(tmp_path / f"{number}.png")
    options = ["--scale=-1,1", "--top", "1", "--labels", tmp_path / "labels.txt"]
    done = cli("run", tmp_path / "shapes.tar.gz", "--feed", tmp_path / "1.png", *options)
    assert done.stdout.splitlines()[1].split()[:3] == [str(tmp_path / "1.png"), "cross", "1"]
    assert "resized to 16x16, with their values scaled to -1..1" in done.stderr
    report, _ = run(tmp_path / "shapes", "--feed", f"image={tmp_path}/*.png", *options)
    assert [row["classes"][0]["label"] for row in report["top"]] == SHAPES


GREY = np.asarray(Image.fromarray(PIXELS).convert("L"))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((None, 4, 6, 3), PIXELS),
        ((None, None, None, 3), PIXELS),
        ((5, 4, 6, 3), PIXELS),
        ((None, None, 3), PIXELS),
        ((None, 3, 4, 6), PIXELS.transpose(2, 0, 1)),
        ((None, 4, 6, 1), GREY[..., None]),
        ((None, 4, 6), GREY),
        ((None, 25), np.asarray(Image.fromarray(GREY).resize((5, 5), Image.BILINEAR)).ravel()),
    ],
)
def test_a_picture_is_fitted_to_the_input(tmp_path, shape, expected):
    actual = values(*model(tmp_path, shape), "--feed", picture(tmp_path / "a.png"), "--scale=0,255")
    np.testing.assert_allclose(actual, expected[None], atol=1e-4)


def test_a_flat_input_is_laid_out_as_the_graph_reshapes_it(tmp_path):
    def planes(build, x):
        return build.op("Reshape", build.op("RealDiv", x, 255.0), [-1, 3, 4, 6], name="y")

    actual = values(*model(tmp_path, (None, 72), compute=planes), picture(tmp_path / "a.png"))
    np.testing.assert_allclose(actual[0], PIXELS.transpose(2, 0, 1) / 255, atol=1e-6)


def test_links_in_a_folder_give_each_picture_once(tmp_path):
    files = [str(picture(tmp_path / "in" / "a" / "x.png")), str(tmp_path / "in" / "b" / "y.png")]
    picture(tmp_path / "elsewhere" / "y.png")
    for name, target in [("a/up", ".."), ("a/up2", ".."), ("a/out", "../.."), ("0", "a"), ("b", "../elsewhere")]:
        (tmp_path / "in" / name).symlink_to(target)
    assert find_pictures([f"{tmp_path}/in"]) == find_pictures([f"{tmp_path}/in/**/*.png"]) == files


def test_pictures_that_cannot_be_read_are_named(tmp_path):
    for name in ("IMG_1.HEIC", "b.avif"):
        (tmp_path / name).write_bytes(b"picture")
    with pytest.raises(tfckpt.UnsupportedError, match=r"holds only .*IMG_1.HEIC.*b.avif.*as JPEG or PNG"):
        find_pictures([str(tmp_path)])
    file = picture(tmp_path / "a.png")
    with pytest.warns(UserWarning, match=r"left out .*IMG_1.HEIC.*b.avif"):
        assert find_pictures([str(tmp_path)]) == [str(file)]


def test_force_replaces_no_file_that_is_read(tmp_path):
    (tmp_path / "labels.npz").write_text("a\n" * 10)
    options = ["--scale=0,1", "--labels", tmp_path / "labels.npz", "-o", tmp_path / "labels.npz", "--force"]
    with pytest.raises(tfckpt.Error, match="input"):
        run(EXAMPLE, picture(tmp_path / "a.png"), *options)
    assert (tmp_path / "labels.npz").read_text() == "a\n" * 10


@pytest.mark.parametrize("batch", [None, 1, 3])
def test_a_folder_runs_in_batches_and_in_order(tmp_path, batch):
    for number in range(40):
        picture(tmp_path / "in" / f"{number}.PNG", np.full((2, 2, 3), number, "uint8"), format="png")
    (tmp_path / "in" / "._0.png").write_bytes(b"resource fork")
    (tmp_path / "in" / "notes.txt").write_text("no picture")
    report, _ = run(*model(tmp_path, (batch, 2, 2, 3), "uint8"), "--feed", f"x={tmp_path / 'in'}")
    assert report["files"] == [str(tmp_path / "in" / f"{number}.PNG") for number in range(40)]
    assert np.array(report["results"][0]["value"])[:, 0, 0, 0].tolist() == list(range(40))


def test_files_that_the_shell_expanded_and_results_with_no_batch_axis(tmp_path):
    files = [picture(tmp_path / f"{number}.png", np.full((2, 2, 3), number, "uint8")) for number in (7, 9)]
    largest = model(tmp_path, (None, 2, 2, 3), "uint8", lambda build, x: build.op("Max", x, [0, 1, 2, 3], name="y"))
    assert values(*largest, "--feed", *files).tolist() == values(*largest, *files).tolist() == [7, 9]


def test_pictures_of_different_sizes_keep_them(tmp_path):
    files = [picture(tmp_path / "a.png"), picture(tmp_path / "b.png", PIXELS[:2])]
    report, _ = run(*model(tmp_path, (None, None, None, 3)), *files, "--scale=0,1")
    assert [(r["name"], r["shape"]) for r in report["results"]] == [
        (f"y/{files[0]}", [4, 6, 3]),
        (f"y/{files[1]}", [2, 6, 3]),
    ]


def test_pictures_as_cameras_and_editors_save_them(tmp_path):
    arguments = model(tmp_path, (None, None, None, 3), "uint8")
    turned = Image.Exif()
    turned[0x0112] = 6  # to be shown after a quarter turn clockwise
    assert (values(*arguments, picture(tmp_path / "a.png", np.rot90(PIXELS), exif=turned))[0] == PIXELS).all()
    assert (values(*arguments, picture(tmp_path / "b.png", GREY.astype("uint16") * 257))[0] == GREY[..., None]).all()
    (tmp_path / "deep.pgm").write_bytes(b"P5 6 4 65535\n" + (GREY.astype(int) * 257).astype(">u2").tobytes())
    assert (values(*arguments, tmp_path / "deep.pgm")[0] == GREY[..., None]).all()
    assert (values(*arguments, picture(tmp_path / "c.png", np.zeros((2, 2, 4), "uint8"))) == 255).all()


def test_a_graph_that_decodes_gets_the_bytes(tmp_path):
    decoder = model(tmp_path, (), "string", lambda build, x: build.op("DecodePng", x, name="y"))
    assert (values(*decoder, picture(tmp_path / "a.png"))[0] == PIXELS).all()


def test_mistakes_name_their_cause(tmp_path):
    whole = picture(tmp_path / "a.png").read_bytes()
    (tmp_path / "cut.png").write_bytes(whole[:60])
    (tmp_path / "page.jpg").write_text("<html>")
    (tmp_path / "nine.txt").write_text("a\n" * 9)
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        ([tmp_path / "cut.png"], "cut.png: is a damaged picture"),
        ([tmp_path / "page.jpg"], "page.jpg: is not a picture"),
        ([tmp_path / "absent.jpg"], "absent.jpg: is not a picture, a folder"),
        ([tmp_path / "empty"], "holds no picture"),
        (
            [tmp_path / "a.png", "--scale=0,1", "--labels", tmp_path / "nine.txt"],
            "has 9 names, but 'probabilities' has 10.*background",
        ),
        ([tmp_path / "a.png", "--fetch", "loss"], "exactly one input to go to; it has 'images' .*, 'labels'"),
        ([tmp_path / "a.png", "--fetch", "conv/Conv2D", "--scale=0,1", "--top", 1], "needs one score for each class"),
    ]:
        with pytest.raises(tfckpt.Error, match=message):
            run(EXAMPLE, *arguments)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", b"tabby cat\ndog\n\n"),
        ("windows.txt", "tabby cat\r\ndog".encode("utf-16")),
        ("marked.txt", b"\xef\xbb\xbftabby cat \ndog\n"),
        ("numbered.txt", b"0 tabby cat\n1 dog\n"),
        ("colons.txt", b"1:dog\n\n0:tabby cat\n"),
        ("list.json", b'["tabby cat", "dog"]'),
        ("by_name.json", b'{"dog": 1, "tabby cat": 0}'),
        ("by_number.json", b'{"1": ["n2", "dog"], "0": ["n1", "tabby cat"]}'),
    ],
)
def test_label_files(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_labels(str(tmp_path / name)).names == ["tabby cat", "dog"]


def test_the_best_classes_of_an_array(tmp_path):
    report, _ = run(*model(tmp_path, (None, 3)), "--feed", "[[1, 3, 2], [5, 0, 0]]", "--top", 2)
    best = [[(choice["class"], choice["score"]) for choice in row["classes"]] for row in report["top"]]
    assert best == [[(1, 3), (2, 2)], [(0, 5), (1, 0)]]


def test_one_input_needs_no_name_in_python():
    images = np.ones((1, 8, 8, 1))
    with tfckpt.restore(EXAMPLE) as restored:
        assert (restored.run("probabilities", images) == restored.run("probabilities", {"images": images})).all()
